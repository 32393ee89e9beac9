import pytest

from graphq.quantizer.weight_only import shrink_weights
from tests.passes.weights.models import decoding_step, executed, fidelity, language_model, stored


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    ("mode", "storage", "least"),
    [("weights", "int8", 35), ("weights4", "uint4", 16), ("float16", "float16", 55)],
)
def test_a_language_model_with_a_cache(mode, storage, least, with_data):
    model = language_model()
    samples = [decoding_step(24, past, seed=past) for past in (0, 3, 9)] if with_data else None
    result = model.copy()
    report = shrink_weights(result, samples, mode=mode)
    assert sorted(len(weight.layers) for weight in report) == [1, 1, 1, 2]
    assert stored(result) == sorted(weight.storage for weight in report)
    assert stored(result).count(storage) >= (3 if with_data else 4)
    assert executed(result)["MatMulNBits"] == (0 if mode == "float16" else 4)
    for feed in (decoding_step(7, past=0, seed=20), decoding_step(1, past=7, seed=21)):
        assert fidelity(model, result, feed) > least


@pytest.mark.parametrize("mode", ["weights", "weights4", "float16"])
def test_an_excluded_layer_keeps_its_weight(mode):
    model = language_model()
    model.make_names_unique()
    report = shrink_weights(model, None, mode=mode, excluded={"k/MatMul"})
    assert [(x.layers, x.reason) for x in report if not x.changed] == [(("k/MatMul",), "excluded")]
    assert stored(model).count("float32") == 1
