"""Pictures: decoded as a person sees them, resized, and normalized as the caller says."""

from __future__ import annotations

import itertools
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphq.errors import InputError
from graphq.formats.samples.data import Data, listed
from graphq.formats.samples.inputs import Input, main_input
from graphq.formats.samples.kind import FileReader, Kind, Request
from graphq.formats.samples.processors import Processor, full_mask, with_model_processor
from graphq.formats.signatures import identify
from graphq.ir import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp",
)  # fmt: skip
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""By the number of channels, the most likely first."""
_MASK = "pixel_mask"
_PADDING = "#727272"
"""The grey that YOLO and its relatives are trained with."""
_MAX_SIDE = 1 << 14
_MAX_STD = 10

_NORMALIZATIONS = """graphq does not guess how the model's pixels are normalized. Give one of:
  --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225   ImageNet's, as in torchvision and timm
  --mean 0.5 --std 0.5                               pixels from -1 to 1
  --mean 0 --std 1                                   pixels from 0 to 1, as in YOLO
  --mean 0 --std 1/255                               pixels from 0 to 255
  --processor NAME                                   the model's Hugging Face processor"""


def _open(request: Request) -> FileReader:
    if request.data.processor is not None:
        processor = Processor(request, "AutoImageProcessor", backend="pil")
        return lambda path, _: [{x: _laid_out(a, x) for x, a in processor(_decode(path, "RGB")).items()}]
    return _Pictures(request).read


def _laid_out(array: Array, wanted: Input) -> Array:
    """A processor puts the channels first, and a model from TensorFlow takes them last."""
    if array.ndim == 4 and not wanted.takes(array.shape, any_rows=True):
        moved = array.transpose(0, 2, 3, 1)
        return moved if wanted.takes(moved.shape, any_rows=True) else array
    return array


class _Pictures:
    def __init__(self, request: Request) -> None:
        self._data = data = request.data
        self._input = main_input(request.inputs, "a picture", beside=_MASK)
        self._masks = [x for x in request.inputs if x.name == _MASK]
        self._axes = _axes(self._input, data.layout)
        declared = zip(self._axes, self._input.shape or (), strict=False)
        fixed = {axis: size for axis, size in declared if isinstance(size, int)}
        self._channels = fixed.get("c", 3) if "c" in self._axes else 1
        self._height, self._width = _size(data, fixed.get("h"), fixed.get("w"))
        self._normalization = _normalization(data, self._input, self._channels)

    def read(self, path: Path, _: int) -> list[dict[Input, Array]]:
        pixels = np.atleast_3d(np.asarray(self._resized(_decode(path, _MODES[self._channels]))))
        if self._data.bgr and self._channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        if self._normalization:
            mean, std = self._normalization
            pixels = (pixels.astype(np.float32) / 255 - mean) / std
        masks = {x: full_mask(x, (1, *pixels.shape[:2])) for x in self._masks}
        return [{self._input: np.einsum(f"nhwc->{self._axes}", pixels[None]), **masks}]

    def _resized(self, picture: Image) -> Image:
        """A side that nothing fixes follows from the picture's proportions."""
        from PIL import Image, ImageOps

        width = self._width or round(picture.width * (self._height or 0) / picture.height) or 1
        height = self._height or round(picture.height * width / picture.width) or 1
        if max(width, height) > _MAX_SIDE:
            raise InputError(f"it would be {height}x{width}, and graphq's limit is {_MAX_SIDE:,} a side")
        method = Image.Resampling[(self._data.interpolation or "bilinear").upper()]
        match self._data.resize:
            case "stretch":
                return picture.resize((width, height), method)
            case "pad":
                return ImageOps.pad(picture, (width, height), method, _PADDING)
        return ImageOps.fit(picture, (width, height), method)


def _axes(wanted: Input, layout: str | None) -> str:
    """A letter for each axis of the input."""
    shape = wanted.shape
    if shape is not None and len(shape) not in (3, 4):
        raise InputError(f"the input {wanted.name!r} takes {wanted}, which is not the shape of a picture")
    options = [x[-len(shape or x) :] for x in ([layout] if layout else ["nchw", "nhwc"])]
    channels = {axes: shape[axes.index("c")] if shape else None for axes in options}
    for count, axes in itertools.product(_MODES, options):
        if channels[axes] == count or (layout and not isinstance(channels[axes], int)):
            return axes
    if shape is not None and len(shape) == 3 and not isinstance(shape[0], int) and not layout:
        return "nhw"
    if layout or (shape and all(isinstance(shape[x], int) for x in (-3, -1))):
        raise InputError(f"the input {wanted.name!r} takes {wanted}, and a picture has 1, 3 or 4 channels")
    raise InputError(f"the input {wanted.name!r} does not say where its channels are; give --layout")


def _size(data: Data, height: int | None, width: int | None) -> tuple[int | None, int | None]:
    given = listed(data.size)
    if not given and not (height or width):
        raise InputError("the model takes pictures of any size; give the one that you use, as --size 480x640")
    if not given:
        return height, width
    if len(given) > 2:
        raise InputError("--size is one number, or the height and the width")
    if height not in (None, given[0]) or width not in (None, given[-1]):
        fixed = f"{height or 'any'}x{width or 'any'}"
        raise InputError(f"--size is {given[0]}x{given[-1]}, but the model's height and width are {fixed}")
    return given[0], given[-1]


def _normalization(data: Data, wanted: Input, channels: int) -> tuple[Array, Array] | None:
    """The mean and the standard deviation. None for a model that takes the pixels as integers."""
    mean, std = listed(data.mean), listed(data.std)
    if wanted.dtype is not None and wanted.dtype.kind in "iu":
        if mean or std:
            raise InputError(f"the model takes {wanted.dtype} pixels as they are; drop --mean and --std")
        return None
    if not (mean and std):
        raise InputError("give both --mean and --std" if mean or std else _NORMALIZATIONS)
    if not {len(mean), len(std)} <= {1, channels}:
        raise InputError(
            f"--mean and --std take one number, or one for each channel, and there are {channels}"
        )
    if max(mean) > 1 or max(std) > _MAX_STD:
        scaled = (",".join(f"{x:g}/255" for x in each) for each in (mean, std))
        advice = "for figures that apply to 0..255, give --mean {} --std {}".format(*scaled)
        raise InputError(f"pixels are scaled to 0..1 before --mean and --std; {advice}")
    return np.array(mean, np.float32), np.array(std, np.float32)


def _decode(path: Path, mode: str) -> Image:
    """Upright, with 8 bits a channel, and on white where it is transparent."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    # Only these, since Pillow would hand PostScript under any name to another program.
    formats = {name: None for suffix, name in Image.registered_extensions().items() if suffix in _SUFFIXES}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of odd metadata and sizes
        try:
            picture: Image.Image = Image.open(file, formats=list(formats))
            picture.load()
            with suppress(SyntaxError):  # viewers pass over damaged EXIF data too
                ImageOps.exif_transpose(picture, in_place=True)
        except UnidentifiedImageError as error:
            kind = identify(path) or "not a picture that graphq reads; convert it to JPEG or PNG"
            raise InputError(f"this is {kind}") from error
        except Image.DecompressionBombError as error:
            raise InputError(
                f"it has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels, the limit"
            ) from error
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"the picture is damaged: {error}") from error
    if picture.mode[0] in "IF":  # Pillow would clip these at 255
        levels = np.asarray(picture)
        if picture.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
            raise InputError("its 32-bit pixels have no set range; save it with 8 or 16 bits, or as an array")
        picture = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert(mode)


KIND = Kind(
    "pictures",
    _SUFFIXES,
    _open,
    max_samples=256,
    settings=("processor", "mean", "std", "size", "resize", "interpolation", "bgr", "layout"),
    complete=with_model_processor,
)
