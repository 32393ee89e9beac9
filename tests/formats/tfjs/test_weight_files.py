import json

import numpy as np
import pytest

from graphq import GraphqError
from graphq.formats.tfjs import decode_weights, read_weights, write_weights
from tests.formats.tfjs.examples import EVERY_TYPE, OLDEST_MANIFEST, OLDEST_SHARD, contents, group


def test_only_floats_are_quantized(tmp_path):
    weights = group(weight1=np.float32([1, 2, 3]), weight2=np.int32([4, 5]))
    manifest = write_weights([weights], tmp_path, 32, quantization_dtype_map={"uint8": True})
    quantization = {"dtype": "uint8", "min": 1.0, "scale": 2 / 255, "original_dtype": "float32"}
    entries = [
        {"name": "weight1", "shape": [3], "dtype": "float32", "quantization": quantization},
        {"name": "weight2", "shape": [2], "dtype": "int32"},
    ]
    assert manifest == [{"paths": ["group1-shard1of1.bin"], "weights": entries}]
    assert json.loads((tmp_path / "weights_manifest.json").read_text()) == manifest
    assert (tmp_path / "group1-shard1of1.bin").read_bytes() == bytes([0, 128, 255, 4, 0, 0, 0, 5, 0, 0, 0])


def test_the_oldest_files_are_read(tmp_path):
    (tmp_path / "group1-shard1of1").write_bytes(OLDEST_SHARD)
    first, second = read_weights(OLDEST_MANIFEST, tmp_path, flatten=True)
    np.testing.assert_allclose(first["data"], np.float32([1, 2, 3]), atol=0.004, strict=True)
    np.testing.assert_array_equal(second["data"], np.int32([4, 5]), strict=True)


@pytest.mark.parametrize("shard_size", [1, 7, 4 << 20])
def test_every_type_comes_back_wherever_the_shards_are_cut(tmp_path, shard_size):
    manifest = write_weights([group(**EVERY_TYPE), [], group(last=np.float32([9]))], tmp_path, shard_size)
    assert manifest[1] == {"paths": [], "weights": []}
    assert manifest[2]["paths"][0] == f"group3-shard1of{-(-4 // shard_size)}.bin"
    buffers = [b"".join((tmp_path / path).read_bytes() for path in x["paths"]) for x in manifest]
    for groups in (read_weights(manifest, tmp_path), decode_weights(manifest, buffers)):
        assert [[x["name"] for x in weights] for weights in groups] == [list(EVERY_TYPE), [], ["last"]]
        for weight in groups[0]:
            np.testing.assert_array_equal(weight["data"], EVERY_TYPE[weight["name"]], strict=True)


@pytest.mark.parametrize(
    ("data", "dtype", "content"),
    [
        (np.float64([1]), "float32", b"\0\0\x80\x3f"),
        (np.float16([1]), "float32", b"\0\0\x80\x3f"),
        (np.array([1], ">f4"), "float32", b"\0\0\x80\x3f"),
        (np.int64([-2]), "int32", b"\xfe\xff\xff\xff"),
        (np.complex128([1j]), "complex64", b"\0\0\0\0\0\0\x80\x3f"),
        (np.array([[True, False], [True, True]]).T, "bool", b"\1\1\0\1"),
        (np.array(["é", ""]), "string", b"\2\0\0\0\xc3\xa9\0\0\0\0"),
    ],
)
def test_bytes_are_row_major_and_little_endian(tmp_path, data, dtype, content):
    weights = group(x=data)
    (written,) = write_weights([weights], tmp_path, write_manifest=False)
    assert written["weights"][0]["dtype"] == dtype
    assert contents(tmp_path) == {"group1-shard1of1.bin": content}
    assert weights == [{"name": "x", "data": data}]


def test_float16_has_no_range_in_the_manifest(tmp_path):
    (written,) = write_weights(
        [group(x=np.float64([0.1]))], tmp_path, quantization_dtype_map={"float16": "x"}
    )
    assert written["weights"][0]["quantization"] == {"dtype": "float16", "original_dtype": "float32"}


ONE = np.float32([1])


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ([], {}, "one or more groups"),
        (group(x=ONE), {}, "group 1 must be a list"),
        ([[{"data": ONE}]], {}, "no 'name'"),
        ([[{"name": "x", "data": [1.0]}]], {}, "no NumPy array"),
        ([group(x=np.uint8([1]))], {}, "no type for uint8"),
        ([group(x=np.array([None]))], {}, "only text"),
        ([group(x=ONE), group(x=ONE)], {}, "2 weights are called 'x'"),
        ([group(x=ONE)], {"shard_size_bytes": 0}, "positive integer"),
        ([group(x=ONE)], {"shard_size_bytes": 1.5}, "positive integer"),
        ([group(x=ONE, y=np.int64([2**31]))], {}, "'y'.* overflows int32"),
        ([group(x=ONE), group(y=np.float64([1e300]))], {}, "'y'.* overflows float32"),
        ([group(x=ONE, y=ONE * np.nan)], {"quantization_dtype_map": {"uint8": True}}, "'y': NaN"),
    ],
)
def test_a_refusal_leaves_the_folder_as_it_was(tmp_path, groups, options, message):
    write_weights([group(earlier=np.float32([5, 6]))], tmp_path)
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(ValueError, match=message) as refusal:
            write_weights(groups, folder, **options)
        assert isinstance(refusal.value, GraphqError)
        assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), "'group1-shard2of3.bin' is missing"),
        (lambda shard: shard.write_bytes(b"1"), "'group1-shard2of3.bin' is truncated"),
        (lambda shard: shard.write_bytes(bytes(9)), "too long"),
    ],
)
def test_a_damaged_shard_is_named(tmp_path, damage, message):
    manifest = write_weights([group(x=np.zeros(6, np.float32))], tmp_path, 8)
    damage(tmp_path / "group1-shard2of3.bin")
    with pytest.raises(ValueError, match=message):
        read_weights(manifest, tmp_path)


@pytest.mark.parametrize("path", ["../group1-shard1of1.bin", "{parent}/group1-shard1of1.bin", "link"])
def test_a_path_may_not_leave_the_folder(tmp_path, path):
    manifest = write_weights([group(x=ONE)], tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link").symlink_to(tmp_path / "group1-shard1of1.bin")
    manifest[0]["paths"] = [path.format(parent=tmp_path)]
    with pytest.raises(ValueError, match="outside the manifest's folder"):
        read_weights(manifest, tmp_path / "inner")


@pytest.mark.parametrize(
    ("entry", "buffers", "message"),
    [
        ({}, [b"1234", b""], "1 groups, but 2 buffers"),
        ({"shape": [-1]}, [b"1234"], "not a shape"),
        ({"shape": [10**6]}, [b"1234"], "truncated"),
        ({"shape": [0, 10**30]}, [b""], "larger than"),
        ({"dtype": "float64"}, [b"1234"], "no type 'float64'"),
        ({"name": None}, [b"1234"], "without a name"),
        ({"quantization": {"dtype": "uint8"}}, [b"1"], "'x'.*'min'"),
        ({"quantization": {"min": 0}}, [b"1"], "names no dtype"),
        ({"dtype": "string"}, [b"\5\0\0\0abc"], "truncated"),
        ({"dtype": "string", "shape": [10**12]}, [bytes(4)], "truncated"),
    ],
)
def test_a_damaged_manifest_is_refused(entry, buffers, message):
    manifest = [{"weights": [{"name": "x", "shape": [1], "dtype": "float32"} | entry]}]
    with pytest.raises(ValueError, match=message):
        decode_weights(manifest, buffers)
