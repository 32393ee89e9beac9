"""Small Llama-like decoders with random weights, in the layouts that exporters write."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS, WIDTH, HEADS, GROUPS, HEAD = 64, 64, 4, 2, 16


class _Nodes(list):
    """`n.Add(x, y)` appends a node and gives its result's name. Arrays become the shared `constants`."""

    def __init__(self, prefix, constants):
        self.prefix, self.constants = prefix, constants

    def __getattr__(self, op):
        def add(*operands, outputs=None, **attrs):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            name = f"{self.prefix}{op}_{len(self)}"
            self.append(helper.make_node(op, names, outputs or [f"{name}_y"], name, **attrs))
            return self[-1].output[0]

        return add

    def constant(self, contents, name=None):
        array, name = np.asarray(contents), name or f"c{len(self.constants)}"
        self.constants.setdefault(name, array.astype(np.float32) if array.dtype.kind == "f" else array)
        return name

    def weight(self, name, *shape, size=None):
        random = np.random.default_rng(list(name.encode()))
        return self.constant(random.normal(size=shape) * (size or 0.5 / shape[0] ** 0.5), name)

    def product(self, x, name, inputs, outputs):
        return self.MatMul(x, self.weight(name, inputs, outputs))

    def norm(self, x, name):
        mean = self.ReduceMean(self.Pow(x, 2.0), axes=[-1])
        gain = self.constant(np.geomspace(0.25, 3, WIDTH), name)
        return self.Mul(self.Div(x, self.Sqrt(self.Add(mean, 1e-5))), gain)

    def heads(self, x, count):
        return self.Transpose(self.Reshape(x, [0, 0, count, HEAD]), perm=[0, 2, 1, 3])

    def rotated(self, x, cos, sin):
        low, high = (self.Slice(x, [i], [i + HEAD // 2], [3]) for i in (0, HEAD // 2))
        return self.Add(self.Mul(x, cos), self.Mul(self.Concat(self.Neg(high), low, axis=-1), sin))

    def attend(self, q, k, v, bias=None, scale=HEAD**-0.5):
        def repeated(x):
            copies = self.Expand(self.Unsqueeze(x, [2]), [1, 1, HEADS // GROUPS, 1, 1])
            return self.Reshape(copies, self.Concat([-1, HEADS], self.Shape(x, start=2), axis=0))

        scores = self.Mul(self.MatMul(q, self.Transpose(repeated(k), perm=[0, 1, 3, 2])), scale)
        mixed = self.MatMul(self.Softmax(self.Add(scores, bias) if bias else scores), repeated(v))
        return self.Reshape(self.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def _body(n, layers, *, past=True, cross=False, grouped=False, normed_heads=False):
    """Gives the outputs by name. `past` says whether it reads a cache."""
    table, outputs = n.weight("table", WORDS, WIDTH, size=0.1), {}
    x, total = n.Gather(table, "input_ids"), n.Gather(n.Shape("attention_mask"), 1)
    if grouped:
        last = n.Cast(n.Sub(n.ReduceSum("attention_mask", [1], keepdims=0), 1), to=TensorProto.INT32)
    else:
        places = n.Range(0, total, 1)
        own = n.Slice(places, n.Neg(n.Shape("input_ids", start=1)), [1 << 30])
        visible = n.Cast(n.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.BOOL)
        visible = n.And(n.LessOrEqual(places, n.Unsqueeze(own, [1])), visible)
        bias = n.Where(visible, 0.0, np.finfo(np.float32).min)
        angles = n.Mul(n.Cast(n.Unsqueeze("position_ids", [1, 3]), to=1), np.geomspace(1, 0.01, HEAD // 2))
        angles = n.Concat(angles, angles, axis=-1)
        tables = n.Cos(angles), n.Sin(angles)
    for i in range(layers):
        h, stem = n.norm(x, f"gain{i}"), f"{i}.decoder" if cross else i
        counts = {"q": HEADS, "k": GROUPS, "v": GROUPS}
        q, k, v = (n.product(h, f"{name}{i}", WIDTH, count * HEAD) for name, count in counts.items())
        pasts, presents = (
            [f"{a}.{stem}.{b}" for b in ("key", "value")] for a in ("past_key_values", "present")
        )
        if grouped:
            k, v, lengths = (
                [k, v],
                [f"new_{x}" for x in presents],
                [last, n.Cast(total, to=TensorProto.INT32)],
            )
            options = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": GROUPS}
            mixed = n.GroupQueryAttention(q, *k, *pasts, *lengths, outputs=[f"mixed{i}", *v], **options)
            k, v = v
        else:
            k, v = n.rotated(n.heads(k, GROUPS), *tables), n.heads(v, GROUPS)
            if past:
                k, v = (n.Concat(a, b, axis=2) for a, b in zip(pasts, (k, v), strict=True))
            q = n.rotated(n.heads(q, HEADS), *tables)
            if normed_heads:
                q = n.Div(q, n.ReduceL2(q, axes=[-1]))
            mixed = n.attend(q, k, v, bias, scale=1.0 if normed_heads else HEAD**-0.5)
        outputs |= dict(zip(presents, (k, v), strict=True))
        x = n.Add(x, n.product(mixed, f"o{i}", WIDTH, WIDTH))
        if cross:
            parts = []
            for part in (f"{i}.encoder.key", f"{i}.encoder.value"):
                if past:
                    parts.append(f"past_key_values.{part}")
                    outputs[f"present.{part}"] = n.Slice(parts[-1], [0], [0], [0])  # a placeholder
                else:
                    parts.append(
                        n.heads(n.product("encoder_hidden_states", part, WIDTH, GROUPS * HEAD), GROUPS)
                    )
                    outputs[f"present.{part}"] = parts[-1]
            x = n.Add(x, n.attend(n.heads(n.product(x, f"cross{i}", WIDTH, WIDTH), HEADS), *parts))
        h = n.norm(x, f"mlp_gain{i}")
        gate, up = (n.product(h, f"{name}{i}", WIDTH, 96) for name in ("gate", "up"))
        x = n.Add(x, n.product(n.Mul(n.Mul(gate, n.Sigmoid(gate)), up), f"down{i}", 96, WIDTH))
    head = n.constant(n.constants[table].T.copy(), "head")
    return {"logits": n.MatMul(n.norm(x, "last_gain"), head), **outputs}


def _info(name, grouped=False):
    if name.startswith("past"):
        shape = ["B", GROUPS, "E" if "encoder" in name else "P", "D" if grouped else HEAD]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
    dtype, shape = {
        "input_ids": (TensorProto.INT64, ["B", "S"]),
        "position_ids": (TensorProto.INT64, ["B", "S"]),
        "attention_mask": (TensorProto.INT64, ["B", "T"]),
        "use_cache_branch": (TensorProto.BOOL, [1]),
        "encoder_hidden_states": (TensorProto.FLOAT, ["B", "E", WIDTH]),
        "logits": (TensorProto.FLOAT, ["B", "S", WORDS]),
    }.get(name, (TensorProto.FLOAT, [None] * 4))
    return helper.make_tensor_value_info(name, dtype, shape)


def _model(n, inputs, outputs):
    for name, value in outputs.items():
        n.Identity(value, outputs=[name])
    constants = [numpy_helper.from_array(x, name) for name, x in n.constants.items()]
    graph = helper.make_graph(n, "g", inputs, list(map(_info, outputs)), constants)
    domains = {node.domain for node in n}
    opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in sorted(domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def decoder(layout="cache", *, layers=1, cross=False, normed_heads=False):
    """`layout` is cache, merged or genai, or for the two files of an older export first or later."""
    n, names = _Nodes("", {}), ["input_ids", "attention_mask", *["position_ids"] * (layout != "genai")]
    if layout == "merged":
        branches = {}
        for name, past in (("then_branch", True), ("else_branch", False)):
            inner = _Nodes(f"{name}/", n.constants)
            outputs = _body(inner, layers, past=past, cross=cross)
            results = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in outputs.values()]
            branches[name] = helper.make_graph(inner, name, [], results)
        outputs = {name: f"merged_{name}" for name in outputs}
        n.If("use_cache_branch", outputs=list(outputs.values()), **branches)
    else:
        outputs = _body(
            n,
            layers,
            past=layout != "first",
            cross=cross,
            grouped=layout == "genai",
            normed_heads=normed_heads,
        )
    names += ["encoder_hidden_states"] * (cross and layout != "later")
    names += [x.replace("present", "past_key_values") for x in list(outputs)[1:] if layout != "first"]
    names += ["use_cache_branch"] * (layout == "merged")
    outputs = {name: x for name, x in outputs.items() if layout != "later" or "encoder" not in name}
    return _model(n, [_info(name, layout == "genai") for name in names], outputs)


def encoder():
    n = _Nodes("", {})
    x = n.product(n.Gather(n.weight("words", WORDS, WIDTH, size=1), "input_ids"), "w", WIDTH, WIDTH)
    kept = n.Cast(n.Unsqueeze("attention_mask", [2]), to=TensorProto.FLOAT)
    return _model(n, [_info("input_ids"), _info("attention_mask")], {"encoder_hidden_states": n.Mul(x, kept)})


def attending_encoder(mask_type, *, additive=False):
    """Unless its mask is `additive`, it makes penalties of ones and zeros as BERT does."""
    n = _Nodes("", {})
    x, bias = (
        n.Gather(n.weight("words", WORDS, WIDTH, size=1), "input_ids"),
        n.Unsqueeze("attention_mask", [1]),
    )
    if not additive:
        bias = n.Mul(n.Sub(1.0, n.Cast(bias, to=TensorProto.FLOAT)), -1e4)
    y = n.MatMul(n.Softmax(n.Add(n.MatMul(x, n.Transpose(x, perm=[0, 2, 1])), bias)), x)
    mask = helper.make_tensor_value_info("attention_mask", mask_type, ["B", "S"])
    return _model(n, [_info("input_ids"), mask], {"encoder_hidden_states": y})


def write_tokenizer(path, size=WORDS):
    """The word wN is the token N."""
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(size)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path))


def write_folder(folder, model, lines=24):
    """A model with its tokenizer and configuration, and a text. Gives the paths of the first and the last."""
    onnx.save(model, folder / "model.onnx")
    write_tokenizer(folder / "tokenizer.json")
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 1, "eos_token_id": 200}))
    tokens = np.random.default_rng(0).integers(0, WORDS, (lines, 12))
    (folder / "corpus.txt").write_text("".join(" ".join(f"w{x}" for x in row) + "\n" for row in tokens))
    return folder / "model.onnx", folder / "corpus.txt"


def session(model):
    from graphq.formats import to_bytes

    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else to_bytes(model)
    return onnxruntime.InferenceSession(content)


def logits_in_pieces(model, ids, mask, stops):
    """As a client runs a decoder with the plain layout, on its own cache."""
    running, positions = session(model), np.maximum(mask.cumsum(1) - 1, 0)
    pasts = [x for x in running.get_inputs() if x.name.startswith("past")]
    dtype = np.int8 if "int8" in pasts[0].type else np.float32
    cache, found = [np.zeros((len(ids), GROUPS, 0, HEAD), dtype) for _ in pasts], []
    for start, stop in zip([0, *stops], stops, strict=False):
        feed = {"input_ids": ids[:, start:stop], "position_ids": positions[:, start:stop]}
        feed |= {"attention_mask": mask[:, :stop]} | {x.name: c for x, c in zip(pasts, cache, strict=True)}
        logits, *cache = running.run(None, feed)
        found.append(logits)
    return np.concatenate(found, 1)
