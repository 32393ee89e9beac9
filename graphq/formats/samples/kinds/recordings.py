"""Recordings: one channel from -1 to 1, at the model's rate, in clips of a length that it takes."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphq.errors import InputError, needing_extra
from graphq.formats.samples.drawing import draw
from graphq.formats.samples.inputs import Input, main_input
from graphq.formats.samples.kind import FileReader, Kind, Request
from graphq.formats.samples.processors import Processor, full_mask, with_model_processor
from graphq.formats.signatures import identify
from graphq.ir import Array

_SUFFIXES = (".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav")
_CONTAINERS = "aac,aiff,flac,matroska,mov,mp3,ogg,wav"
"""Only these, since FFmpeg would follow a playlist under any name."""
_MASK = "attention_mask"
_CLIP_SECONDS = 30
_MAX_RATE = 384_000


class _Recordings:
    def __init__(self, request: Request) -> None:
        self._masks = [x for x in request.inputs if x.name == _MASK]
        self._processor = None
        if request.data.processor is not None:
            self._processor = Processor(request, "AutoFeatureExtractor")
            self._input = next((x for x in request.inputs if x not in self._masks), request.inputs[0])
            rate = getattr(self._processor.loaded, "sampling_rate", None)
        else:
            self._input = main_input(request.inputs, "a recording", beside=_MASK)
            if _time_axis(self._input) is None:
                taken = f"the input {self._input.name!r} takes {self._input}, which is not a waveform"
                raise InputError(f"{taken}; give the --processor that makes its features")
            rate = request.data.sample_rate or _declared_rate(request)
        if not rate:
            raise InputError(
                "the model does not say at what rate it listens; give --sample-rate or --processor"
            )
        if rate > _MAX_RATE:
            raise InputError(f"the rate of {rate:,} Hz is above graphq's limit of {_MAX_RATE:,}")
        self._rate = int(rate)
        axis, shape = _time_axis(self._input), self._input.shape
        length = shape[axis] if shape and axis is not None else None
        self._is_fixed = isinstance(length, int)
        self._length = length if isinstance(length, int) else _CLIP_SECONDS * self._rate

    def read(self, path: Path, limit: int) -> Iterator[dict[Input, Array]]:
        total = sum(1 for _ in self._clips(path))
        if not total:
            raise InputError("the recording is empty")
        return map(self._sample, draw(self._clips(path), total, limit))

    def _clips(self, path: Path) -> Iterator[Array]:
        """What is left after the last whole clip is dropped: it may be too short for the model."""
        waiting: list[Array] = []
        count, is_short = 0, True
        for run in _decode(path, self._rate):
            waiting.append(run)
            if (count := count + len(run)) >= self._length:
                *clips, rest = np.split(np.concatenate(waiting), range(self._length, count + 1, self._length))
                yield from clips
                waiting, count, is_short = [rest], len(rest), False
        if is_short and count:
            yield np.pad(np.concatenate(waiting), (0, self._length - count if self._is_fixed else 0))

    def _sample(self, clip: Array) -> dict[Input, Array]:
        if self._processor:
            options = {"return_attention_mask": True} if self._masks else {}
            return self._processor(clip, sampling_rate=self._rate, **options)
        if self._input.dtype == np.int16:
            clip = np.rint(clip * (1 << 15)).clip(-(1 << 15), (1 << 15) - 1)
        shape = [1] * len(self._input.shape or "nt")
        shape[_time_axis(self._input) or 0] = len(clip)
        return {self._input: clip.reshape(shape), **{x: full_mask(x, (1, len(clip))) for x in self._masks}}


def _time_axis(wanted: Input) -> int | None:
    """A waveform has one long axis. Before it there may be a batch, which is the first."""
    if wanted.shape is None:
        return 1
    long = [axis for axis, size in enumerate(wanted.shape) if size != 1]
    if len(long) == 2 and long[0] == 0:
        return long[1]
    return long[0] if len(long) == 1 else None


def _declared_rate(request: Request) -> int | None:
    entries = getattr(request.model.source, "metadata_props", ())
    rates = (x.value for x in entries if x.key in ("sample_rate", "sampling_rate"))
    return next((int(x) for x in rates if x.isdecimal()), None)


def _decode(path: Path, rate: int) -> Iterator[Array]:
    """The mean of the channels, a little at a time."""
    with needing_extra("audio"):
        import av

    if kind := identify(path):
        raise InputError(f"this is {kind}")
    try:
        with path.open("rb") as file:
            options = {"format_whitelist": _CONTAINERS}
            with av.open(file, "r", options=options, metadata_errors="ignore") as container:
                if not container.streams.audio:
                    raise InputError("the file holds no sound")
                resampler = av.AudioResampler("flt", rate=rate)
                for frame in itertools.chain(_frames(container), [None]):
                    for part in resampler.resample(frame):
                        yield part.to_ndarray().reshape(part.samples, -1).mean(axis=1)
    except InputError:
        raise
    except (av.FFmpegError, ValueError) as error:
        raise InputError("this is not a recording that graphq reads, or it is damaged") from error


def _frames(container: Any) -> Iterator[Any]:
    """MP3 files often have padding or tags among their frames, which players pass over."""
    import av

    ignored = (av.InvalidDataError,) if container.format.name == "mp3" else ()
    for packet in container.demux(audio=0):
        with suppress(*ignored):
            yield from packet.decode()


def _open(request: Request) -> FileReader:
    return _Recordings(request).read


KIND = Kind(
    "recordings",
    _SUFFIXES,
    _open,
    max_samples=128,
    settings=("processor", "sample_rate"),
    complete=with_model_processor,
)
