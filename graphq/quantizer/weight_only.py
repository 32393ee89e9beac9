"""The modes that shrink an ONNX model's weights and leave its activations in float."""

from collections.abc import Collection, Sequence

from graphq.ir import Model
from graphq.passes.prepare import prepare
from graphq.passes.simplify import optimize
from graphq.passes.weights import Float16, TieTables, Weights, Weights4
from graphq.passes.weights.base import Shrink, StoredWeight
from graphq.pipeline import PassManager
from graphq.runtime import Feed


def shrink_weights(
    model: Model, samples: Sequence[Feed] | None, *, mode: str, excluded: Collection[str] = ()
) -> list[StoredWeight]:
    """Prepare and edit the model in place. `excluded` holds the labels of nodes that keep their weights."""
    steps: dict[str, Shrink] = {
        "weights": Weights(excluded),
        "weights4": Weights4(samples or None, excluded),
        "float16": Float16(samples or None, excluded),
    }
    # Tables are tied first, or the optimizer might fold a scale into one of the two copies.
    PassManager([prepare(), TieTables(), optimize()]).apply(model)
    model.make_names_unique()
    return steps[mode].shrink(model)
