"""ONNX Runtime, in process. Importing this module loads it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from graphq.errors import InputError
from graphq.files import using_temporary_folder
from graphq.formats.onnx import to_bytes, write_with_side_file
from graphq.ir import Array, Model
from graphq.runtime.base import CannotRun, Feed
from graphq.runtime.declared import without_declared

_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
_UNDECLARED = "; declare that operator with graphq.operators, in a plug-in or a --rules file"

_MAX_BYTES_PASSED_IN_MEMORY = 16 << 20
"""Bytes cost three copies of the weights; from a side file the runtime maps them instead."""


class OrtSession:
    def __init__(
        self,
        model: Model,
        *,
        provider: str | None = None,
        optimize: bool = True,
        threads: int = 0,
        prepack: bool = True,
        profile: Path | None = None,
    ) -> None:
        options = _options(optimize, threads)
        options.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        with _staged(model) as source:
            self._session = _create(source, options, provider)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, feed: Feed) -> dict[str, Array]:
        try:
            return dict(zip(self._outputs, self._session.run(None, dict(feed)), strict=True))
        except Exception as error:  # the runtime's exceptions share no narrower base
            raise CannotRun(f"ONNX Runtime cannot run the model: {_gist(error)}") from error

    def end_profile(self) -> dict[tuple[str, str], list[float]]:
        """The seconds of each run of each node, by its operator and name."""
        seconds: dict[tuple[str, str], list[float]] = {}
        for event in json.loads(Path(self._session.end_profiling()).read_bytes()):
            if event["cat"] == "Node":
                seconds.setdefault((event["args"]["op_name"], event["name"]), []).append(event["dur"] / 1e6)
        return seconds


def check_provider(provider: str | None) -> str:
    """The full name of an installed execution provider: "cuda" stands for CUDAExecutionProvider."""
    if provider is None:
        return _CPU
    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if provider.lower() in (name.lower(), name.removesuffix("ExecutionProvider").lower()):
            return name
    raise InputError(
        f"the execution provider {provider} is not installed; ONNX Runtime has {', '.join(available)}"
    )


@cache
def cpu_saturates() -> bool:
    """Whether this CPU's uint8 by int8 kernels add pairs of products in 16 bits, as x86 does without VNNI."""
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (uint8[4,64] a, int8[64,16] b) => (int32[4,16] y) { y = MatMulInteger(a, b) }""")
    session = _create(proto.SerializeToString(), _options(optimize=True, threads=1), None)
    [sums] = session.run(None, {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)})
    return bool((sums != 64 * 255 * 127).any())


def optimized_graph(model: Model, provider: str | None = None) -> onnx.GraphProto:
    """The graph that the runtime really executes, without its large weights."""
    options = _options(optimize=True, threads=1)
    model = without_declared(model)
    with _staged(model) as source, tempfile.TemporaryDirectory(prefix="graphq-") as folder:
        path = Path(folder, "optimized.onnx")
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        options.add_session_config_entry("session.disable_prepacking", "1")
        _create(source, options, provider)
        return onnx.load(path, load_external_data=False).graph


def _options(optimize: bool, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # Idle workers would otherwise spin on the cores that NumPy needs between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Planning one block for all values would allocate them a second time, on the second run.
    options.enable_mem_pattern = False
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


@contextmanager
def _staged(model: Model) -> Iterator[bytes | str]:
    if model.weight_bytes <= _MAX_BYTES_PASSED_IN_MEMORY:
        yield to_bytes(model)
        return
    with tempfile.TemporaryDirectory(prefix="graphq-", ignore_cleanup_errors=True) as folder:
        path, side = Path(folder, "model.onnx"), Path(folder, "weights")
        with using_temporary_folder(), path.open("wb") as file, side.open("wb") as side_file:
            write_with_side_file(model, file, side_file, side.name)
        yield str(path)


def _create(source: bytes | str, options: Any, provider: str | None) -> Any:
    provider = check_provider(provider)
    try:
        providers = list(dict.fromkeys([provider, _CPU]))
        session = onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=False)
    except Exception as error:
        hint = _UNDECLARED if "not a registered function/op" in str(error) else ""
        raise CannotRun(f"ONNX Runtime cannot load the model: {_gist(error)}{hint}") from error
    if provider not in session.get_providers():  # the runtime would go on quietly, on the CPU
        raise InputError(f"the execution provider {provider} cannot start; are its libraries installed?")
    return session


def _gist(error: Exception) -> str:
    """The runtime's message, on one line and without its status codes."""
    return " ".join(str(error).split(" : ", 3)[-1].split())
