"""`graphq quantize` on a frozen graph."""

import numpy as np
import pytest
from click.testing import CliRunner

import graphq
from benchmarks import graphdef as benchmark
from graphq.cli import main
from graphq.numerics.tf_eightbit import Range
from graphq.protos.graphdef_pb2 import GraphDef
from tests.graphdefs import Net, nodes, normal, on_both, ops


def network(*, front_end=False):
    net = Net()
    x = net.Mfcc("features", net.input("x", None, 8)) if front_end else net.input("x", None, 8)
    net.Relu("hidden", net.BiasAdd("sum", net.MatMul("first", x, normal(8, 16)), normal(16)))
    net.Identity("y", net.MatMul("second", "hidden", normal(16, 4)))
    net.Neg("unwanted", "y")
    return net.proto


@pytest.fixture
def quantize(tmp_path):
    def run(proto, *options, **data):
        (tmp_path / "in.pb").write_bytes(proto.SerializeToString())
        np.savez(tmp_path / "data.npz", **data)
        arguments = ["quantize", tmp_path / "in.pb", "--outputs", "y", "-o", tmp_path / "out.pb", *options]
        result = CliRunner().invoke(
            main, list(map(str, arguments + ["--data", tmp_path / "data.npz"] * bool(data)))
        )
        return result, None if result.exit_code else GraphDef.FromString((tmp_path / "out.pb").read_bytes())

    return run


@pytest.mark.parametrize("mode", ["eightbit", "weights", "weights_rounded"])
def test_each_mode_is_checked_if_there_are_samples(quantize, mode):
    assert "not checked" in quantize(network(), "--mode", mode)[0].output
    report = graphq.quantize(network(), normal(64, 8), mode=mode, outputs="y").report
    assert 30 < report.sqnr_db < 60
    assert len(report.layers) == (4 if mode == "eightbit" else 3)


@on_both
def test_samples_freeze_every_range(quantize, run):
    _, result = quantize(network(), x=normal(256, 8))
    assert not {"RequantizationRange", "Min", "Max", "Maximum", "Mul", "Neg"} & ops(result).keys()
    feed = {"x": normal(4, 8, seed=1)}
    np.testing.assert_allclose(run(result, "y", feed), run(network(), "y", feed), atol=0.8)


def test_an_operator_that_cannot_run_is_named_with_the_tensor_to_feed(quantize):
    outcome, _ = quantize(network(front_end=True), x=normal(64, 8))
    assert outcome.exit_code == 2
    assert "cannot run Mfcc" in outcome.stderr and "feed the tensor after it" in outcome.stderr
    assert "'features'" in outcome.stderr
    outcome, _ = quantize(network(front_end=True), "--mode", "weights", x=normal(64, 8))
    assert "not checked: graphq cannot run Mfcc" in outcome.output


def test_one_that_follows_the_last_layer_only_prevents_the_check(quantize):
    net = Net()
    net.Mfcc("y", net.MatMul("product", net.input("x", None, 8), normal(8, 4)))
    outcome, result = quantize(net.proto, x=normal(64, 8))
    assert "not checked: graphq cannot run Mfcc" in outcome.output
    assert "RequantizationRange" not in ops(result)


@pytest.mark.parametrize(("fed", "width", "measured"), [("features", 8, 0), ("hidden", 16, 2)])
def test_samples_may_be_of_an_inner_tensor(quantize, fed, width, measured):
    outcome, result = quantize(network(front_end=True), **{fed: normal(512, width)})
    assert "checked on" in outcome.output
    assert ops(result)["RequantizationRange"] == measured
    assert nodes(result)["features"].op == "Mfcc"


def test_float_samples_calibrate_and_check_a_graph_with_quantized_inputs():
    data = ({"x": np.clip(normal(64, 8, seed=seed), -2, 3)} for seed in range(8))
    result = graphq.quantize(network(), data, outputs="y", input_range=(-2, 3))
    assert result.model.graph.inputs[0].dtype == np.uint8
    assert result.report.sqnr_db > 30


def test_variables_are_refused_with_the_way_out(quantize):
    net = Net()
    net.Relu("y", net.VariableV2("w", dtype=np.float32, shape=(2,)))
    outcome, _ = quantize(net.proto)
    assert outcome.exit_code == 2
    assert "unfrozen variables, such as 'w'; freeze it" in outcome.stderr


@pytest.mark.parametrize("ends", [(-1, 2), (0, 41), (-1e-3, 9), (-47, 0), (-5, 1e-4), (2, 3), (0, 0)])
def test_a_frozen_range_covers_the_samples_and_both_modes_agree_on_it(ends):
    span, integers = Range.aligned(*ends), np.arange(256, dtype=np.uint8)
    assert span.low <= ends[0] * (1 - 1e-6) and span.high >= ends[1] * (1 - 1e-6)
    np.testing.assert_allclose(
        span.dequantize(integers), span.dequantize(integers, "MIN_COMBINED"), atol=span.step / 100
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", benchmark.CASES, ids=lambda case: case.path.stem)
def test_real_graphs_are_no_worse_than_with_the_old_tool(case):
    pytest.importorskip("tensorflow")
    if not case.path.exists():
        pytest.skip(f"{case.path} is missing")
    assert graphq.load(case.path).to_graphdef() == GraphDef.FromString(case.path.read_bytes())
    for mode, old_error in case.old_errors.items():
        error, shrinking = benchmark.measure_case(case, mode)
        assert error <= 1.5 * (old_error or 0.01)
        assert shrinking >= 3.5 or mode != "weights" or case.path.stem not in ("fc-layers", "ae0")
