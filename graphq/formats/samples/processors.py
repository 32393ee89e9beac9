"""Hugging Face processors, as `transformers` implements them. Code that comes with one is never run."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphq.errors import InputError, MissingExtra, needing_extra
from graphq.formats.samples.data import Data, flag
from graphq.formats.samples.inputs import Input, match_keys
from graphq.formats.samples.kind import Request
from graphq.ir import Array, Model

_CONFIG = "preprocessor_config.json"
_BESIDE_MODEL = "beside-model"
"""Stands for that file in a recipe, which may be used on another machine."""


def with_model_processor(data: Data, model: Model) -> Data:
    """The processor beside the model applies, unless the caller says how to prepare the files."""
    if data.is_prepared or not file_beside(model, _CONFIG):
        return data
    return replace(data, processor=_BESIDE_MODEL)


class Processor:
    """`auto_class` is the one of `transformers` that loads it; `options` go to that."""

    def __init__(self, request: Request, auto_class: str, **options: Any) -> None:
        source = os.fspath(request.data.processor or "")
        if source == _BESIDE_MODEL and not (source := file_beside(request.model, _CONFIG)):
            raise InputError(f"there is no {_CONFIG} beside the model; give --processor")
        self.name, self._inputs = os.path.expanduser(source), request.inputs  # noqa: PTH111
        for name in sorted(request.data.settings.keys() - {"processor", "max_samples", "state"}):
            raise InputError(
                f"{flag(name)} does not apply, since the processor {self.name} prepares the files"
            )
        if self.name.startswith((".", os.sep)) and not Path(self.name).exists():
            raise InputError(f"the processor {self.name} does not exist")
        with _quiet_transformers() as transformers, self._failing("cannot be loaded"):
            auto = getattr(transformers, auto_class)
            self.loaded = auto.from_pretrained(self.name, trust_remote_code=False, **options)

    def __call__(self, item: Any, **options: Any) -> dict[Input, Array]:
        with self._failing("failed"):
            made = self.loaded(item, return_tensors="np", **options)
        return _fitted(made, self.loaded.model_input_names[0], self._inputs)

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # transformers raises nearly every type for a bad file
            reason = re.split(r"\.\s|\n", str(error).strip())[0]
            if "custom code" in reason:
                reason = "it has code of its own, which graphq never runs; prepare the samples in a script"
            kind = MissingExtra if isinstance(error, ImportError) else InputError
            raise kind(f"the processor {self.name} {verb}: {reason}") from error


def _fitted(made: Mapping[str, Any], main: str, inputs: Sequence[Input]) -> dict[Input, Array]:
    """An export may have renamed its one input, or fixed the size of a mask, which hides nothing here."""
    unknown = [x for x in inputs if not x.optional and x.name_in(made) not in made]
    if len(unknown) == 1 and all(main not in (x.name, x.alias) for x in inputs):
        made = {**made, unknown[0].name: made[main]}
    arrays = {x: np.asarray(made[key]) for x, key in match_keys(made, inputs).items()}
    return {
        x: full_mask(x, a.shape) if x.name.endswith("_mask") and a.all() else a for x, a in arrays.items()
    }


def full_mask(wanted: Input, shape: Sequence[int]) -> Array:
    """Ones, of this shape wherever the model leaves it open."""
    if wanted.shape is not None and len(wanted.shape) == len(shape):
        sizes = (
            x if isinstance(x, int) else size for x, size in zip(wanted.shape[1:], shape[1:], strict=True)
        )
        shape = (shape[0], *sizes)
    return np.ones(shape, np.int64)


def file_beside(model: Model, name: str) -> str:
    """The path of a file that belongs to a model.

    On the Hub, the models lie in a folder called onnx, and the configuration above it.
    """
    if model.path is None:
        return ""
    folder = model.path.parent
    places = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((str(x / name) for x in places if (x / name).is_file()), "")


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Import transformers, and silence it.

    Its advice, such as that PyTorch is missing, is about models, which graphq does not load with it.
    """
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    with needing_extra("huggingface"):
        import transformers
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.ERROR)
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)
