"""`--data` and the flags that preprocess it. A command receives them all as one `graphq.Data`."""

import functools
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click

_Command = Callable[..., None]


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(*map(Fraction, x.split("/", 1)))) for x in text.strip("[]()").split(","))
    except (ValueError, ArithmeticError):
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0.5,0.5,0.5 or 1/255") from None


def _size(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([x,]\d+)?", text.lower()):
        raise click.BadParameter(f"{text!r} is not a size, such as 224 or 480x640")
    return tuple(map(int, re.findall(r"\d+", text)))


_SETTINGS: dict[str, tuple[Any, str | None, str]] = {
    "max_samples": (int, "N", "Draw this many files or rows, evenly (256 pictures, 128 clips, 2,048 rows)."),
    "processor": (str, "NAME", "Prepare pictures or recordings with this Hugging Face processor (an extra)."),
    "mean": (
        _numbers,
        "A,B,C",
        "Pictures: subtract this from pixels of 0 to 1, in the model's channel order.",
    ),
    "std": (_numbers, "A,B,C", "Pictures: then divide by this."),
    "size": (_size, "HxW", "Pictures: the height and width, if the model leaves them open."),
    "resize": (str, "HOW", "Pictures: crop (the default), stretch or pad."),
    "interpolation": (str, "HOW", "Pictures: bilinear (the default), bicubic, lanczos or nearest."),
    "bgr": (bool, None, "Pictures: feed blue first, as OpenCV does."),
    "layout": (str, "AXES", "Pictures: nchw or nhwc, if the model leaves that open."),
    "sample_rate": (int, "HZ", "Recordings: the rate that the model takes."),
    "columns": (
        str,
        "A,B",
        "Tables: the columns that feed the inputs, by name or as in 2-5,8. JSON Lines: fields.",
    ),
    "decimal": (str, "MARK", "Tables: point or comma, if the numbers do not show which."),
    "tokenizer": (str, "FILE", "Text: a tokenizer.json, if there is none beside the model."),
    "max_tokens": (int, "N", "Text: the tokens in a sample (128)."),
    "encoder": (str, "MODEL", "For a decoder: the encoder that reads the samples (encoder_model.onnx)."),
    "state": (str, "OUT=IN,...", "For a streaming model: the input that takes each output back, or none."),
}
"""For each field of `Data`: its type, what stands for it in the help, and the help."""


def data_options(*, required: bool, purpose: str = "Samples") -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def with_data(data: str | None, **options: Any) -> None:
            from graphq.formats.samples.data import Data, flag

            settings = {name: value for name in _SETTINGS if (value := options.pop(name)) is not None}
            if data is None and settings:
                raise click.UsageError(f"{flag(next(iter(settings)))} needs --data.")
            command(data=None if data is None else Data(data, **settings), **options)

        for name, (kind, metavar, text) in reversed(_SETTINGS.items()):
            form: dict[str, Any] = {"is_flag": True} if kind is bool else {"type": kind, "metavar": metavar}
            click.option(f"--{name.replace('_', '-')}", default=None, help=text, **form)(with_data)
        kinds = "pictures, recordings, text, CSV, .npy, .npz, .safetensors, a folder, or FILE.py:FUNCTION"
        return click.option("--data", required=required, metavar="PATH", help=f"{purpose}: {kinds}.")(
            with_data
        )

    return decorate
