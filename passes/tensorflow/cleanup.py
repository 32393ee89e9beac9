"""What a frozen graph still holds from training."""

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.formats.graphdef.storage import HOW_TO_FREEZE
from graphq.ir import Model, Value
from graphq.numerics import EXACT
from graphq.passes.tensorflow.tensors import tf
from graphq.pipeline import Pass
from graphq.rewrite import Builder, Rewrite, Skip, rule, v


class RequireFrozen(Pass):
    """Refuse a graph whose weights are in a checkpoint and not in the file."""

    keeps = EXACT

    def apply(self, model: Model) -> bool:
        for node in model.graph.nodes:
            if node.is_op("Variable", "VariableV2", "VarHandleOp", domain=DOMAIN):
                raise InputError(
                    f"the graph has unfrozen variables, such as {node.name!r}; {HOW_TO_FREEZE}, "
                    "or give their values to the pass freeze-variables"
                )
        return False


@rule(tf.Identity(v.x), keeps=EXACT)
def drop_tf_identity(b: Builder, x: Value) -> Value | Skip:
    """Identity(x) = x, unless the node is there to order others, or to name an output."""
    if b.root.controls or b.graph.waiters(b.root):
        return Skip("it has a control edge")
    return Skip("it names an output") if b.root.output.is_output else x


@rule(tf.CheckNumerics(v.x, **v._), keeps=EXACT)
def drop_check_numerics(b: Builder, x: Value) -> Value:
    """CheckNumerics(x) = Identity(x), because a quantized tensor holds only finite values."""
    return b[DOMAIN].Identity(x)


def remove_training_nodes() -> Rewrite:
    return Rewrite(drop_tf_identity, drop_check_numerics, name="remove-training-nodes")
