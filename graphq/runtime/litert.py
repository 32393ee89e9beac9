"""Running a TensorFlow Lite model in LiteRT's interpreter."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphq.errors import InputError
from graphq.formats.tflite import to_bytes
from graphq.ir import Array, Model
from graphq.runtime.base import CannotRun, Feed


class LiteSession:
    """`optimize` lets XNNPACK take over what it can, as it does by default in a deployment."""

    def __init__(
        self, model: Model, provider: str | None = None, optimize: bool = True, threads: int = 0
    ) -> None:
        if provider is not None:
            raise InputError("a provider is ONNX Runtime's; a TensorFlow Lite model runs on the CPU")
        content = to_bytes(model)
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = OpResolverType.AUTO if optimize else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with _refusing("load the model"):
            self._interpreter = Interpreter(
                model_content=content, num_threads=threads or None, experimental_op_resolver_type=resolver
            )
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._inputs = {x.name: each["index"] for x, each in zip(model.graph.inputs, inputs, strict=True)}
        self._outputs = {x.name: each["index"] for x, each in zip(model.graph.ports, outputs, strict=True)}
        self._shapes: dict[str, tuple[int, ...]] | None = None
        self._running = threading.Lock()

    def run(self, feed: Feed) -> dict[str, Array]:
        """The states of recurrent operators start at zero. Resource variables keep their values."""
        if missing := self._inputs.keys() - feed.keys():
            raise CannotRun(f"the sample lacks the input {min(missing)!r}")
        interpreter, shapes = self._interpreter, {name: np.shape(feed[name]) for name in self._inputs}
        with self._running, _refusing("run the model"):
            if shapes != self._shapes:
                self._shapes = None
                for name, shape in shapes.items():
                    interpreter.resize_tensor_input(self._inputs[name], shape)
                interpreter.allocate_tensors()
                self._shapes = shapes
            interpreter.reset_all_variables()
            for name, index in self._inputs.items():
                interpreter.set_tensor(index, feed[name])
            interpreter.invoke()
            return {name: np.asarray(interpreter.get_tensor(index)) for name, index in self._outputs.items()}


@contextmanager
def _refusing(job: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CannotRun(f"LiteRT cannot {job}: {' '.join(str(error).split())}") from error
