"""A target: the description in a file, and the steps that a subclass can change."""

from __future__ import annotations

from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import ClassVar, TypeVar

from graphq.errors import InputError, suggest
from graphq.formats.text_protos import parse_text, read_text_file
from graphq.ir import Array, Model
from graphq.numerics import QParams
from graphq.pipeline import Pass, create, parse_pipeline
from graphq.plugins import import_plugins
from graphq.protos import recipe_pb2

CONTRIB = "com.microsoft"


class Target:
    """A plug-in's subclass gives a `name`, and its `description` in the text form of a target file."""

    name: str
    description: ClassVar[str] = ""
    format: ClassVar[str] = "onnx"
    """The format of the models that it runs."""

    def __init__(self, name: str, spec: recipe_pb2.Target) -> None:
        self.name, self.spec = name, spec

    @property
    def keeps_qdq(self) -> bool:
        """Whether the back end compiles Q/DQ itself, and reads integers only through DequantizeLinear."""
        return self.spec.operators == recipe_pb2.Target.QDQ

    @property
    def is_integer_only(self) -> bool:
        return self.spec.operators == recipe_pb2.Target.INTEGER

    @property
    def is_npu(self) -> bool:
        """Whether every operator runs between quantizers, and not only the layers."""
        return bool(self.spec.quantized_ops)

    @property
    def knows_its_speed(self) -> bool:
        """Whether the auto mode can go by ONNX Runtime's timings, or by the target's own speeds."""
        return self.spec.HasField("speeds") or not (self.keeps_qdq or self.is_integer_only)

    @property
    def has_contrib(self) -> bool:
        """Whether the result may use ONNX Runtime's own operators."""
        return CONTRIB in self.spec.domains

    def adopt_domains(self, model: Model) -> None:
        """A model that has ONNX Runtime's own operators needs that runtime anyway, and may get more."""
        if not (self.keeps_qdq or self.has_contrib) and any(
            node.op.domain == CONTRIB for node in model.graph.all_nodes()
        ):
            self.spec.domains.append(CONTRIB)

    def round_scale(self, scale: Array) -> Array:
        """The nearest scales, no smaller than these, that the back end can apply."""
        return scale

    def supported(self, qparams: QParams) -> QParams:
        return replace(qparams, scale=self.round_scale(qparams.scale).astype(qparams.scale.dtype))

    def lowering(self, *, integer_io: bool = False) -> list[Pass]:
        """The passes that turn a graph with quantizers into what the back end runs."""
        spec, passes = self.spec, []
        if self.is_integer_only or (integer_io and not self.is_npu):
            passes.append(create("move-integers"))
        passes.append(create("remove-requantize"))
        if not self.keeps_qdq:
            if spec.saturates:
                passes.append(create("avoid-saturation"))
            options = {"only_unfused": not self.is_integer_only, "x86_safe": spec.saturates}
            passes.append(create("lower-to-integers", **options))
        passes.append(create("merge-common-subexpressions", weights=False))
        return [*passes, *parse_pipeline(spec.lowering)] if spec.lowering else passes


_Kind = TypeVar("_Kind", bound=type[Target])
_plugins: dict[str, type[Target]] = {}


def register_target(kind: _Kind) -> _Kind:
    """Decorate a subclass of `Target`, so that `--target` and recipes can name it."""
    _plugins[kind.name] = kind
    return kind


def load_target(name: str) -> Target:
    """A built-in target, a plug-in's or a file's, with what it leaves unset taken from its base."""
    import_plugins()
    files = (x for x in resources.files("graphq.targets").iterdir() if x.name.endswith(".txtpb"))
    texts = {Path(x.name).stem: x.read_text("utf-8") for x in files}
    texts |= {known: kind.description for known, kind in _plugins.items()}
    if name in texts:
        own = parse_text(texts[name], recipe_pb2.Target(), name)
    elif Path(name).is_file():
        own = read_text_file(name, recipe_pb2.Target())
    else:
        raise InputError(f"{name!r} is neither a file nor one of the targets {', '.join(sorted(texts))}")
    if not own.base:
        return _plugins.get(name, Target)(name, own)
    if own.base not in texts.keys() - {name}:
        raise InputError(f"{name}: its base {own.base!r} is no built-in target{suggest(own.base, texts)}")
    base = load_target(own.base)
    for field in ("layer_ops", "types", "domains", "quantized_ops"):
        if getattr(own, field):
            del getattr(base.spec, field)[:]
    base.spec.MergeFrom(own)
    return _plugins.get(name, type(base))(name, base.spec)
