"""Small transformers with random weights, eager and SDPA, from both of PyTorch's exporters."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest

from graphq import PassManager
from graphq.pipeline import parse_pipeline

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}

FAMILIES = {  # the configuration, then the numbers of attention blocks and of rotations
    "bert": ({"intermediate_size": 16}, 1, 0),
    "llama": ({"intermediate_size": 16, "num_key_value_heads": 2}, 1, 2),  # grouped heads and a cache
    "gpt2": ({}, 1, 0),  # merged projections
    "t5": ({"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1}, 3, 0),  # a bias, and cross attention
    "gpt_neox": ({"intermediate_size": 16, "rotary_pct": 0.5}, 1, 2),  # rotates part of each head
    "gptj": ({"rotary_dim": 4}, 1, 2),  # rotates neighbours
    "gemma2": (
        {"intermediate_size": 16, "num_key_value_heads": 1, "head_dim": 8, "attn_logit_softcapping": 2.0},
        1,
        2,
    ),
    "bloom": ({}, 1, 0),  # folds heads into the batch
}

CASES = [  # the newer exporter takes many seconds, so it gets one model of each kind
    ("bert", "eager", True),
    ("llama", "sdpa", True),
    *(
        (name, kind, False)
        for name in ("bert", "llama", "gpt2", "t5", "gpt_neox")
        for kind in ("eager", "sdpa")
    ),
    *((name, "eager", False) for name in ("gptj", "gemma2", "bloom")),
]


def sample(name, batch, length, past):
    """Each input, with the names of its axes that vary. The mask pads one row on each side."""
    random = np.random.default_rng(0)
    mask = np.ones((batch, length + past * (name == "llama")), np.int64)
    mask[0, -2:] = mask[1, : past + 2] = 0
    mask[1, -1] = 1
    inputs = {
        "ids": (random.integers(3, 50, (batch, length)), {0: "batch", 1: "length"}),
        "mask": (mask, {0: "batch", 1: "total" if name == "llama" else "length"}),
    }
    if name == "t5":
        inputs["targets"] = random.integers(3, 50, (batch, past + 2)), {0: "batch", 1: "targets"}
    for part in ("keys", "values") if name == "llama" else ():
        inputs[part] = random.standard_normal((batch, 2, past, 8), np.float32), {0: "batch", 2: "past"}
    return inputs


def export(name, kind, dynamo, path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("onnxscript")

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            config = transformers.AutoConfig.for_model(name, **SMALL, **FAMILIES[name][0])
            self.model = transformers.AutoModel.from_config(config, attn_implementation=kind)

        def forward(self, *inputs):
            ids, mask, *rest = inputs
            if name != "llama":
                extra = {"decoder_input_ids": rest[0]} if rest else {}
                return self.model(ids, attention_mask=mask, use_cache=False, **extra)[0]
            cache = transformers.DynamicCache()
            cache.update(rest[0][:, :, :0], rest[1][:, :, :0], 0)
            [layer] = cache.layers
            layer.keys, layer.values = rest
            return self.model(ids, attention_mask=mask, past_key_values=cache)[0], layer.keys, layer.values

    torch.manual_seed(0)
    module = Wrapper().eval()
    for weight in module.parameters():  # by default biases are zero, and attention is all but uniform
        weight.data += 0.3 * torch.randn_like(weight)
    inputs = sample(name, 3, 7, 5)
    axes = {key: varying for key, (_, varying) in inputs.items()}
    options = (
        {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
    )
    example = tuple(torch.from_numpy(array) for array, _ in inputs.values())
    torch.onnx.export(
        module, example, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options
    )


@pytest.mark.parametrize(("name", "kind", "dynamo"), CASES)
def test_every_block_is_fused(name, kind, dynamo, tmp_path):
    export(name, kind, dynamo, path := str(tmp_path / "model.onnx"))
    passes = parse_pipeline("upgrade-opset(version=23),optimize,fuse-rotary,fuse-attention")
    model = PassManager(passes).run(path)
    counts = Counter(node.op.name for node in model.graph.all_nodes())
    assert (counts["Softmax"], counts["Attention"], counts["RotaryEmbedding"]) == (0, *FAMILIES[name][1:])
    if name == "llama":
        [node] = [node for node in model.graph.nodes if node.is_op("Attention")]
        assert (node.attrs["kv_num_heads"], len(node.outputs), counts["Transpose"]) == (2, 3, 0)
    sessions = [onnxruntime.InferenceSession(x) for x in (path, model.to_onnx().SerializeToString())]
    for sizes in (2, 6, 3), (4, 5, 0):
        feed = {key: array for key, (array, _) in sample(name, *sizes).items()}
        for expected, actual in zip(*(session.run(None, feed) for session in sessions), strict=True):
            assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)
