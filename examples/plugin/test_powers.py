import onnx
from graphq_powers import square_by_multiplying

import graphq
from graphq.testing import check_rule

SQUARE = """
<ir_version: 10, opset_import: ["": 21]>
square (float[3] x) => (float[3] y) <float two = {2}> { y = Pow(x, two) }
"""


def test_the_rule_keeps_its_promise():
    check_rule(square_by_multiplying)


def test_graphq_finds_the_installed_pass():
    model = graphq.PassManager(["expand-powers"]).run(onnx.parser.parse_model(SQUARE))
    assert [node.op.name for node in model.graph.nodes] == ["Mul"]
