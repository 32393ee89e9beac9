"""A scheme: weights in bfloat16, as a step of fallback between 8 bits and float32."""

from collections.abc import Iterator

import ml_dtypes
import onnx

from graphq.rewrite import Builder
from graphq.schemes import Candidate, Context, Group, Scheme, Survey, register_scheme


@register_scheme
class BFloat16(Scheme):
    name = "bfloat16"
    steps = {"weights": 2}

    def propose(self, survey: Survey) -> Iterator[Candidate | str]:
        if any(weight.dtype != "float32" for weight in survey.group.weights):
            yield "its weight is not float32"
        else:
            error = survey.weight_error(lambda matrix: matrix.astype(ml_dtypes.bfloat16))
            yield Candidate(self, survey.group, error, bits=16)

    def emit(self, group: Group, fitted: None, context: Context) -> None:
        for weight in group.weights:
            b = Builder(weight.users[0], self.name)
            b.replace(
                [weight], [b.Cast(weight.numpy().astype(ml_dtypes.bfloat16), to=onnx.TensorProto.FLOAT)]
            )
