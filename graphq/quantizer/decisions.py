"""A build's decisions, in words for the report and as a recipe that repeats them."""

from collections.abc import Iterator

from google.protobuf import text_format

from graphq.plan import InputForm
from graphq.plan.recipe import exact_pattern
from graphq.plan.text_files import VERSION
from graphq.protos.recipe_pb2 import Activations, Override, Recipe, Weights
from graphq.quantizer.build import Build


def treatments(build: Build) -> dict[str, tuple[str, ...]]:
    layers = {name: tuple(_treatment(name, build)) for name in build.plan.layers}
    return layers | {name: (f"{plan.grid.dtype} table",) for name, plan in build.plan.lookups.items()}


def recipe_text(recipe: Recipe, build: Build | None = None) -> str:
    """Choices between techniques are written out. Ranges and scales follow from the samples again."""
    written = Recipe()
    written.CopyFrom(recipe)
    written.version = VERSION
    written.layers.extend(_decisions(build) if build else ())
    overrides = [
        f"layers {{ {text_format.MessageToString(x, as_one_line=True, as_utf8=True)} }}\n"
        for x in written.layers
    ]
    del written.layers[:]
    return text_format.MessageToString(written, as_utf8=True) + "".join(_last_of_each(overrides))


def _decisions(build: Build) -> Iterator[Override]:
    """A layer that stays in float is pinned too, or it would get the time that the others had taken."""
    for name in dict.fromkeys([*build.plan.layers, *sorted(build.balance.searched)]):
        override, plan, form = (
            Override(name=[exact_pattern(name)]),
            build.plan.layers.get(name),
            _form(name, build),
        )
        if plan:
            override.weights.rounding = Weights.COMPENSATED if plan.weight.compensated else Weights.NEAREST
        if form and name in build.balance.searched:
            _pin(form, override.activations)
        elif form and plan and (form.tokens or plan.input):
            override.activations.granularity = _granularity(form)
        yield override


def _granularity(form: InputForm) -> Activations.Granularity:
    return Activations.PER_TOKEN if form.tokens else Activations.PER_TENSOR


def _pin(form: InputForm, wanted: Activations) -> None:
    wanted.granularity, wanted.centre = _granularity(form), form.shift is not None
    if form.scale is None:
        wanted.move_outliers = False
        return
    wanted.float_channels = len(form.float_channels)
    if form.strength is not None:
        wanted.outlier_strength = form.strength


def _last_of_each(lines: list[str]) -> list[str]:
    """A written recipe that is run and written again does not grow."""
    return list(dict.fromkeys(reversed(lines)))[::-1]


def _form(name: str, build: Build) -> InputForm | None:
    return next((form for form in build.balance.forms if name in form.layers), None)


def _treatment(name: str, build: Build) -> Iterator[str]:
    plan, form = build.plan.layers[name], _form(name, build)
    yield f"{plan.weight.grid.dtype} weight"
    if form and form.tokens:
        yield "a scale for each token"
    elif plan.input is None:
        yield "range found at run time"
    if form and (form.scale is not None or form.shift is not None):
        yield "outliers moved"
    if form and form.float_channels:
        yield "a few channels in float"
    if any(name in equalization.readers for equalization in build.balance.equalizations):
        yield "channels equalized"
    if plan.weight.compensated:
        yield "compensated rounding"
