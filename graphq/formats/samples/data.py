"""A path to samples, with the preprocessing that turns its files into a model's inputs."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from graphq.errors import InputError
from graphq.files import PathLike

_CHOICES = {
    "resize": ("crop", "stretch", "pad"),
    "interpolation": ("bilinear", "bicubic", "lanczos", "nearest"),
    "layout": ("nchw", "nhwc"),
    "decimal": ("point", "comma"),
}
_POSITIVE = ("max_samples", "std", "size", "sample_rate", "max_tokens")
_MAX_SETTING = 10**9


@dataclass(frozen=True)
class Data:
    """Sample files and their preprocessing. Each setting is the command-line flag of the same name.

    `Data("photos/", mean=0.5, std=0.5)` may be given wherever samples are taken.
    """

    path: PathLike
    _: KW_ONLY
    max_samples: int | None = None
    processor: PathLike | None = None
    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None
    size: Sequence[int] | int | None = None
    resize: str | None = None
    interpolation: str | None = None
    bgr: bool | None = None
    layout: str | None = None
    sample_rate: int | None = None
    columns: Sequence[str | int] | str | None = None
    decimal: str | None = None
    tokenizer: PathLike | None = None
    max_tokens: int | None = None
    encoder: PathLike | None = None
    state: str | None = None

    def __post_init__(self) -> None:
        for name, given in self.settings.items():
            if name in _CHOICES and given not in _CHOICES[name]:
                raise InputError(f"{flag(name)} is one of {', '.join(_CHOICES[name])}, not {given!r}")
            if name in _POSITIVE and not all(0 < x <= _MAX_SETTING for x in listed(given)):
                raise InputError(f"{flag(name)} must be above 0 and at most {_MAX_SETTING:,}, not {given}")

    @property
    def is_prepared(self) -> bool:
        """Whether this says how files become numbers: by a processor, or by the flags that replace one."""
        return bool(self.settings.keys() & {"processor", "mean", "std", "sample_rate"})

    @property
    def column_list(self) -> list[str]:
        columns = self.columns.split(",") if isinstance(self.columns, str) else listed(self.columns)
        return [str(x).strip() for x in columns]

    @property
    def feedback(self) -> dict[str, str] | None:
        """For each output that `state` names, the input that takes it."""
        if self.state is None:
            return None
        pairs = [x.split("=") for x in self.state.split(",")] if self.state != "none" else []
        feedback = {x[0].strip(): x[1].strip() for x in pairs if len(x) == 2}
        if len(set(feedback.values())) != len(pairs):
            raise InputError(
                f"--state takes OUTPUT=INPUT,... with each name once, or none; not {self.state!r}"
            )
        return feedback

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that are given."""
        values = {x.name: getattr(self, x.name) for x in fields(self) if x.kw_only}
        return {name: value for name, value in values.items() if value is not None}


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def listed(setting: Any) -> list[Any]:
    """The items of a setting that may be one item, several or none."""
    if setting is None:
        return []
    return [setting] if isinstance(setting, str) or not hasattr(setting, "__len__") else list(setting)
