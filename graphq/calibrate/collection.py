"""Running samples through a model and keeping the statistics of its values."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from graphq.calibrate.statistics import Statistics
from graphq.ir import Model
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps


def collect_statistics(
    model: Model, samples: Iterable[Feed], names: Iterable[str] | None = None, *, provider: str | None = None
) -> Statistics:
    """Watch the named values, or else every computed value that is known to be a float."""
    if names is None:
        names = [name for name, x in model.values().items() if x.const is None and _is_float(x.dtype)]
    session = open_taps(model, names, provider=provider)
    statistics = Statistics()
    for feed in progress(samples, "Calibrating"):
        statistics.add_sample(session.run(feed))
    return statistics


def _is_float(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and (dtype.kind == "f" or dtype == ml_dtypes.bfloat16)
