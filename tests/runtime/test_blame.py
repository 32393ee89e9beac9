import pytest
from onnx import parser

import graphq
from graphq.runtime.blame import blaming_invalid_model
from tests.language.decoders import decoder


def product(rows):
    return parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[N, 2] x) => (float[N, 1] y) <float[{rows}, 1] w = {{{", ".join("1" * rows)}}}> {{
            y = MatMul(x, w)
        }}"""
    )


def test_an_error_on_a_model_that_cannot_run_is_a_refusal():
    refusal = pytest.raises(graphq.GraphqError, match=r"seems to be invalid.*MatMul.*IndexError: oops")
    with refusal, blaming_invalid_model(product(3)):
        raise IndexError("oops")


@pytest.mark.parametrize("model", [product(2), decoder("cache"), decoder("merged")])
def test_an_error_on_a_valid_model_stays_a_bug(model):
    with pytest.raises(IndexError), blaming_invalid_model(model):
        raise IndexError("oops")
