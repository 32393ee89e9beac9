"""The way back from PyTorch's quantization-aware training."""

import numpy as np
import pytest

import graphq
from graphq.runtime import open_session

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

INTEGER_KERNELS = {
    "QLinearConv",
    "QLinearMatMul",
    "QGemm",
    "ConvInteger",
    "MatMulInteger",
    "MatMulIntegerToFloat",
}


@pytest.fixture(scope="module", params=[255, 127], ids=["full-range", "reduced-range"])
def export(request, tmp_path_factory):
    """A trained network's file, its inputs and outputs, and the step of its last quantizer."""
    torch = pytest.importorskip("torch")
    from torch import nn
    from torch.ao import quantization as ao

    torch.manual_seed(0)
    layers = [
        nn.Conv2d(2, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    layers += [nn.Flatten(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 4)]
    network = nn.Sequential(ao.QuantStub(), *layers)
    activations = ao.FakeQuantize.with_args(quant_min=0, quant_max=request.param)
    network.qconfig = ao.QConfig(activations, ao.default_per_channel_weight_fake_quant)
    # The second convolution's ReLU is left unfused, so that no quantizer follows it.
    network = ao.prepare_qat(ao.fuse_modules_qat(network, [["1", "2", "3"], ["8", "9"]]))

    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for x in torch.randn(40, 32, 2, 8, 8):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(x), x[:, 0, 3, 2:6]).backward()
        optimizer.step()
    network.eval().apply(ao.disable_observer)

    path, x = tmp_path_factory.mktemp("export") / "model.onnx", torch.randn(16, 2, 8, 8)
    torch.onnx.export(
        network, (x,), path, dynamo=False, input_names=["x"], output_names=["y"], opset_version=17
    )
    return path, x.numpy(), network(x).detach().numpy(), float(network[-1].activation_post_process.scale)


def by_passes(path):
    passes = ["prepare", "fold-fake-quant", "move-integers", "remove-requantize", "lower-to-integers"]
    return graphq.PassManager(passes).run(path)


def by_quantize(path):
    return graphq.quantize(path).model


@pytest.mark.parametrize("fold", [by_passes, by_quantize])
def test_an_export_folds_to_integer_kernels_within_one_step_of_pytorch(export, fold):
    from graphq.runtime.onnxruntime import optimized_graph

    path, x, expected, step = export
    model = fold(path)
    weights = [value for value in model.graph.constants if value.rank > 1 and value.const.size > 16]
    assert [value.dtype.itemsize for value in weights] == [1] * 4
    assert sum(node.op_type in INTEGER_KERNELS for node in optimized_graph(model).node) == 4
    np.testing.assert_allclose(open_session(model).run({"x": x})["y"], expected, rtol=0, atol=step * 1.001)
