"""A file that is no model, or no valid one, is named for what it is."""

import gzip
import io
import pickle
import zipfile

import pytest
from onnx import parser

import graphq
from tests.formats.onnx.weighted import adding

VALID = adding(1).SerializeToString()


def archive(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
        zipped.writestr(member, b"")
    return content.getvalue()


def computing(body):
    text = f"""<ir_version: 9, opset_import: ["": 17, "local": 1]> g (float[2] x) => (float[2] y) {{ {body} }}
        <domain: "local", opset_import: ["": 17]> f (a) => (b) {{ b = Neg(a) }}"""
    return parser.parse_model(text).SerializeToString()


CAUSES = {
    "an empty file": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "PyTorch checkpoint": archive("model/data.pkl"),
    "export it with torch.onnx.export": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "Python pickle": pickle.dumps({"weights": [1.0]}),
    "safetensors": (2).to_bytes(8, "little") + b'{"w": {}}',
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\0\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "web page": b"<!DOCTYPE html><html>",
    "gzip": gzip.compress(VALID, mtime=0),
    "not an ONNX model": archive("x.npy"),
    "a truncated one": VALID[:-100],
    "not UTF-8": VALID.replace(b"w0", b"\xff0"),
    "reads 'z', which nothing defines": computing("y = Neg(z)"),
    "defined twice": computing("y = Neg(x) y = Abs(x)"),
    "cycle": computing("y = Neg(z) z = Neg(y)"),
    "cannot have 1 inputs": computing("y = MatMul(x)"),
    "lacks its input 1": computing('y = MatMul(x, "")'),
    "lacks its attribute 'axis'": computing("y = Concat(x, x)"),
    "'axis' to be of type INT": computing("y = Concat <axis = 0.5> (x, x)"),
    "more inputs or outputs than the function": computing("y, z = local.f(x)"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_message_names_the_file_and_the_cause(cause, tmp_path):
    (path := tmp_path / "my model.onnx").write_bytes(CAUSES[cause])
    with pytest.raises(graphq.GraphqError, match=rf"my model\.onnx: .*{cause}"):
        graphq.load(path)
    with pytest.raises(graphq.GraphqError, match=cause):
        graphq.load(CAUSES[cause])


def test_a_folder(tmp_path):
    (tmp_path / "encoder.onnx").write_bytes(VALID)
    with pytest.raises(graphq.GraphqError, match=r"a folder, not a model; did you mean .*encoder\.onnx"):
        graphq.load(tmp_path)
