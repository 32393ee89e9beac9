"""Calibration on its own, for statistics that any number of recipes can use later."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from graphq.calibrate.collection import observe
from graphq.calibrate.fingerprint import fingerprint
from graphq.calibrate.statistics import Statistics
from graphq.errors import InputError
from graphq.formats.models import ModelSource, load
from graphq.formats.samples import SampleSource
from graphq.layers import find_layers
from graphq.plan.observing import watch_for
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.preparation import prepared
from graphq.recipe import Settings
from graphq.runtime.padding import without_padding
from graphq.runtime.samples import read_samples


def calibrate_activations(
    model: ModelSource, data: SampleSource, *, provider: str | None = None, client: Any = None
) -> Statistics:
    """The statistics of every value that some recipe could quantize.

    `provider` is an ONNX Runtime execution provider. With `client`, a `dask.distributed.Client` or a
    scheduler's address, the samples run on that cluster.
    """
    from graphq.runtime.onnxruntime import check_provider

    if client is None:  # workers may have providers that this machine lacks
        check_provider(provider)
    loaded = load(model)
    if loaded.format != "onnx":
        raise InputError(
            "statistics are for ONNX models; give another model's samples to `graphq quantize --data`"
        )
    with ThreadPoolExecutor(1) as pool:  # hashing leaves the interpreter free
        identity = pool.submit(fingerprint, loaded.copy())
        samples, loaded = without_padding(loaded, read_samples(data, loaded)), prepared(loaded)
    watch = watch_for(loaded, find_layers(loaded), Settings(Recipe(mode=Recipe.STATIC, integer_io=True)))
    statistics = observe(loaded, samples, watch, provider=provider, client=client).statistics
    statistics.fingerprint = identity.result()
    return statistics
