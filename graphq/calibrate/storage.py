"""Statistics in a file; `protos/statistics.proto` has the layout."""

import math
import os
import zlib
from collections.abc import Iterable

import numpy as np
from google.protobuf.message import DecodeError

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.distribution import INFINITY, SIGN, Distribution
from graphq.calibrate.fingerprint import fingerprint
from graphq.calibrate.statistics import Statistics
from graphq.errors import InputError
from graphq.files import PathLike, naming, read_bytes, write_bytes
from graphq.formats.models import ModelSource, load
from graphq.protos import statistics_pb2

_FORMAT = "graphq.statistics"
_VERSION = 2
_OPENING = statistics_pb2.Statistics(format=_FORMAT).SerializeToString()
_DAMAGED = "the statistics file is truncated or damaged; run `graphq calibrate` again"


def save_statistics(statistics: Statistics, path: PathLike) -> None:
    """Write the file whole or not at all. Equal statistics give the same bytes."""
    proto = statistics_pb2.Statistics(
        format=_FORMAT,
        version=_VERSION,
        model_fingerprint=statistics.fingerprint,
        samples=statistics.samples,
        values=[_encode(name, statistics) for name in sorted(statistics)],
        channels=[_encode_channels(name, statistics.channels[name]) for name in sorted(statistics.channels)],
        growing=sorted(statistics.growing),
        checksum=0,
    )
    write_bytes(path, _sealed(proto.SerializeToString(deterministic=True)))


def load_statistics(paths: PathLike | Iterable[PathLike], model: ModelSource | None = None) -> Statistics:
    """Read one file, or merge several. They must all belong to one model: to `model`, if it is given."""
    expected = None if model is None else fingerprint(load(model))
    merged = Statistics()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        content = read_bytes(path)
        with naming(path):
            statistics = _parse(content)
            if expected not in (None, statistics.fingerprint):
                raise InputError(
                    "these statistics belong to another model (its operations, value names or weights "
                    "differ); run `graphq calibrate` on this one"
                )
            merged = merged.merge(statistics)
    return merged


def _sealed(content: bytes) -> bytes:
    """The content with its last four bytes, the field `checksum`, set to match the rest."""
    return content[:-4] + zlib.crc32(content[:-4]).to_bytes(4, "little")


def _parse(content: bytes) -> Statistics:
    if not _OPENING.startswith(content[: len(_OPENING)]):
        raise InputError("not a statistics file; `graphq calibrate` writes those")
    try:
        proto = statistics_pb2.Statistics.FromString(content)
    except DecodeError as error:
        raise InputError(_DAMAGED) from error
    if proto.version > _VERSION:
        raise InputError(f"the statistics file has version {proto.version}, which needs a newer graphq")
    if not proto.HasField("checksum") or content != _sealed(content):
        raise InputError(_DAMAGED)
    statistics = Statistics(
        {x.name: _decode(x) for x in proto.values}, proto.samples, proto.model_fingerprint
    )
    statistics.shapes = {x.name: tuple(x.shape) for x in proto.values if proto.version > 1}
    statistics.channels = {x.name: _decode_channels(x) for x in proto.channels}
    statistics.growing = set(proto.growing)
    return statistics


def _encode(name: str, statistics: Statistics) -> statistics_pb2.Distribution:
    distribution = statistics[name]
    bins, counts = distribution.histogram
    return statistics_pb2.Distribution(
        name=name,
        low=distribution.low,
        high=distribution.high,
        has_nan=distribution.has_nan,
        has_infinity=distribution.has_infinity,
        bins=bins.tolist(),
        counts=counts.tolist(),
        shape=statistics.shapes.get(name),
    )


def _encode_channels(name: str, profile: ChannelProfile) -> statistics_pb2.Channels:
    occupied = np.flatnonzero(profile.counts)
    return statistics_pb2.Channels(
        name=name,
        rows=profile.rows.tolist(),
        low=profile.low.ravel().tolist(),
        high=profile.high.ravel().tolist(),
        gaps=np.diff(occupied, prepend=0).tolist(),
        counts=profile.counts.ravel()[occupied].tolist(),
    )


def _decode_channels(proto: statistics_pb2.Channels) -> ChannelProfile:
    profile = ChannelProfile(len(proto.low) // 2, counting=True)
    try:
        profile.rows[:] = proto.rows
        profile.low, profile.high = np.array([proto.low, proto.high], np.float32).reshape(2, 2, -1)
        profile.counts.reshape(-1)[np.cumsum(proto.gaps, dtype=np.int64)] = proto.counts
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError(_DAMAGED) from error
    return profile


def _decode(proto: statistics_pb2.Distribution) -> Distribution:
    bins, counts = np.array(proto.bins, np.uint32), np.array(proto.counts, np.uint64).astype(np.int64)
    if len(bins):
        sound = -math.inf < proto.low <= proto.high < math.inf
    else:
        sound = (proto.low, proto.high) == (math.inf, -math.inf)
    finite = (bins < 2 * SIGN) & (bins % SIGN < INFINITY)
    if not (sound and len(bins) == len(counts) and finite.all() and (counts > 0).all()):
        raise InputError(_DAMAGED)
    distribution = Distribution()
    distribution.low, distribution.high = proto.low, proto.high
    distribution.has_nan, distribution.has_infinity = proto.has_nan, proto.has_infinity
    distribution.count(bins, counts)
    return distribution
