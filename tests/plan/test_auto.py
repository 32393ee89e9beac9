"""The default mode, on supplied timings."""

import sqlite3
import time

import pytest

import graphq
from graphq.debug import diagnose
from graphq.formats import to_bytes
from graphq.plan.costs import MeasuredCosts
from graphq.quantizer import speed
from graphq.runtime.timing import Latency, TimingCache
from graphq.surgery import set_shapes
from tests.quantizer.models import (
    build,
    encoder,
    kernels,
    mlp,
    ops,
    residual_network,
    run,
    samples,
    sentences,
    sqnr,
)


def schemes(result):
    return {name: decision.scheme for name, decision in result.report.decisions.items()}


@pytest.mark.parametrize("proto", [mlp(), residual_network()])
def test_layers_that_gain_nothing_store_8_bits_and_run_as_they_did(proto, speeds):
    speeds.float_product = speeds.integer_product
    result = graphq.quantize(proto, samples(proto))
    assert set(schemes(result).values()) == {"weights"}
    assert kernels(result.model).total() <= kernels(graphq.load(proto)).total()
    assert result.model.weight_bytes < 0.4 * graphq.load(proto).weight_bytes
    assert sqnr(proto, result.model, samples(proto, seed=1)) > 36


def test_only_the_large_layer_computes_in_integers(speeds):
    speeds.Clear()
    text = "(float[N,512] x) => (float[N,2] y) { [large] a = MatMul(x, W)  [small] y = MatMul(a, V) }"
    proto = build(text, W=(512, 512), V=(512, 2))
    result = graphq.quantize(proto, samples(proto))
    assert schemes(result)["small"] == "weights" and schemes(result)["large"] in ("static", "dynamic")


def test_a_result_that_turns_out_slower_is_planned_again(monkeypatch, speeds):
    def measured(original, result, *_, **__):
        ratio = 1.5 if any(node.is_op("QuantizeLinear") for node in result.graph.nodes) else 1
        return Latency(1, ratio, ratio)

    speeds.float_product, speeds.integer_product = 10, 5
    assert set(schemes(graphq.quantize(mlp(), samples(mlp()))).values()) != {"weights"}
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", measured)
    result = graphq.quantize(mlp(), samples(mlp()))
    assert set(schemes(result).values()) == {"weights"} and result.report.latency.ratio == 1


@pytest.mark.parametrize("ratio", [0.5, 2])
def test_four_bits_say_when_they_are_slower_than_float(ratio, monkeypatch):
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", lambda *_: Latency(1, ratio, ratio))
    report = graphq.quantize(mlp(), samples(mlp()), mode="weights4").report
    assert any("slower than float" in note for note in report.notes) == (ratio > 1)


def test_a_loss_of_microseconds_is_planned_again_too(monkeypatch, speeds):
    def measured(original, result, *_, **__):
        ratio = 1.2 if ops(result)["QuantizeLinear"] else 1
        return Latency(1e-5, 1e-5 * ratio, ratio)

    speeds.float_product, speeds.integer_product = 10, 5
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", measured)
    assert set(schemes(graphq.quantize(mlp(), samples(mlp()))).values()) == {"weights"}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(float[1,64,4] x) => (float[1,8,L] y) { y = ConvTranspose<strides=[2]>(x, K) }", (64, 8, 4)),
        ("(float[N,32,64] x) => (float[N,48,64] y) { y = MatMul(K, x) }", (48, 32)),
    ],
)  # fmt: skip
def test_a_layer_keeps_its_form_if_the_one_for_integers_is_slower(text, shape, monkeypatch, speeds):
    def measured(original, result, *_, **__):
        ratio = 1.2 if ops(result)["Transpose"] else 1
        return Latency(1, ratio, ratio)

    proto, speeds.float_product = build(text, K=shape), speeds.integer_product
    assert ops(graphq.quantize(proto, samples(proto)).model)["Transpose"]
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", measured)
    result = graphq.quantize(proto, samples(proto))
    assert kernels(result.model) == kernels(graphq.load(proto)) and result.report.latency.ratio == 1
    assert set(schemes(result).values()) == {"weights"} and sqnr(proto, result.model, samples(proto)) > 40
    again = graphq.quantize(proto, samples(proto), recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


@pytest.mark.parametrize(
    ("proto", "data"), [(encoder(), sentences()), (residual_network(), samples(residual_network()))]
)
def test_timings_are_remembered_and_a_saved_recipe_needs_none(proto, data, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("graphq.quantizer.stages.MeasuredCosts", MeasuredCosts)
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", speed.measure_latency)
    first = graphq.quantize(proto, data)
    assert first.report.latency.seconds > 0
    monkeypatch.setattr("graphq.runtime.timing._alternate", None)
    assert to_bytes(graphq.quantize(proto, data).model) == to_bytes(first.model)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert to_bytes(graphq.quantize(proto, data, recipe=first.report.recipe).model) == to_bytes(first.model)


def test_a_damaged_cache_only_costs_time(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert TimingCache().get("key", lambda: [1.0]) == TimingCache().get("key", lambda: [2.0]) == [1]
    [file] = tmp_path.glob("graphq/*")
    file.write_text("not a table" * 100)
    with pytest.raises(sqlite3.Error):
        sqlite3.connect(file).execute("SELECT * FROM timings")
    assert TimingCache().get("key", lambda: [3.0]) == [3]


@pytest.mark.parametrize(("waits", "kept"), [([False], 1), ([True, False], 1), ([True, True, False], 2)])
def test_timings_from_a_busy_machine_expire(waits, kept, monkeypatch, tmp_path):
    answers = iter(waits)  # for the measurement, and then for a spin, which tells a slow disk from load
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("graphq.runtime.timing._waits", lambda work: work() or next(answers))
    rerun, tomorrow = TimingCache(), time.time() + 24 * 3600
    assert TimingCache().get("key", lambda: [1.0]) == rerun.get("key", lambda: [3.0]) == [1]
    assert rerun.was_busy == (kept == 2)
    monkeypatch.setattr("time.time", lambda: tomorrow)
    assert TimingCache().get("key", lambda: [2.0]) == TimingCache().get("key", lambda: [4.0]) == [kept]


def test_models_that_differ_only_in_a_stride_are_timed_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for stride in (1, 4):
        text = f"(float[1,4,8] x) => (float[1,4,L] y) {{ y = Conv<strides=[{stride}]>(x, W) }}"
        model, expected = graphq.load(build(text, W=(4, 4, 1))), Latency(1 / stride, 1 / stride, 1)
        monkeypatch.setattr(speed, "latency", lambda *_, found=expected: found)
        assert speed.measure_latency(model, model, (), TimingCache()) == expected


def test_a_target_with_speeds_is_planned_by_them(tmp_path):
    for name, rate in (("slow", 1000), ("fast", 0.001)):
        text = f'base: "tensorrt" speeds {{ float_product: 1000 integer_product: {rate} }}'
        (tmp_path / name).write_text(text)
    slow, fast = (graphq.quantize(mlp(), samples(mlp()), target=tmp_path / x) for x in ("slow", "fast"))
    assert set(schemes(slow).values()) == {"weights"} and "weights" not in schemes(fast).values()


def test_a_version_1_recipe_keeps_its_default_mode():
    assert graphq.quantize(mlp(), samples(mlp()), recipe="version: 1").report.mode == "static"
    assert graphq.quantize(mlp(), recipe="version: 1").report.mode == "dynamic"


def test_an_unknown_scheme_is_refused():
    with pytest.raises(graphq.GraphqError, match="did you mean 'static'"):
        graphq.quantize(mlp(), recipe='layers { name: "first" scheme: "statik" }')


def test_a_large_constant_that_stays_float_is_listed():
    text = "(float[N,64,128] x) => (float[N,64,16] y) { [positions] a = Add(x, P)  y = MatMul(a, W) }"
    assert list(graphq.quantize(build(text, P=(64, 128), W=(128, 16))).report.float_layers) == ["positions"]


@pytest.mark.parametrize("ratio", [0.9, 1.0])
def test_fusions_are_kept_only_if_they_time_faster_and_the_recipe_repeats_them(ratio, monkeypatch):
    proto, data = encoder(), sentences()
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", lambda *_, **__: Latency(1, ratio, ratio))
    result = graphq.quantize(proto, data)
    running = kernels(result.model)
    assert running["MatMulIntegerToFloat"] == (3 if ratio < 1 else 5) and not running["Attention"]
    assert run(result.model, [{name: x[:0] for name, x in data[0].items()}])[0].size == 0
    layers = diagnose(proto, result.model, data).layers
    assert len(layers) == 1 + running["MatMulIntegerToFloat"] and min(x.own_sqnr_db for x in layers) > 30
    assert ("merge-products" in result.report.recipe) == (ratio < 1)
    assert sqnr(proto, result.model, sentences(seed=1)) > 30
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", None)
    assert to_bytes(graphq.quantize(proto, data, recipe=result.report.recipe).model) == to_bytes(result.model)


def test_attention_is_fused_where_no_input_can_be_empty(monkeypatch):
    proto = set_shapes(encoder(), dims={"N": 8, "T": 8})
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", lambda *_, **__: Latency(1, 0.9, 0.9))
    model = graphq.quantize(proto, sentences()).model
    assert kernels(model)["Attention"] == 1 and sqnr(proto, model, sentences(seed=1)) > 30


def test_the_runtime_takes_a_fused_bias_into_its_kernel():
    proto = build(
        "(float[N,T,32] x) => (float[N,T,16] y) { p = MatMul(x, W)  y = Add(p, B) }", W=(32, 16), B=(16,)
    )
    plain, fused = (
        graphq.quantize(proto, samples(proto), recipe=f'max_overhead: 0 tuning: "{passes}"').model
        for passes in ("", "fuse-biases")
    )
    assert (kernels(plain)["Add"], kernels(fused)["Add"]) == (1, 0)
    assert sqnr(plain, fused, samples(proto, seed=1)) > 100
