"""No command loses a file that it reads, and none upsets the terminal."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphq
from graphq.cli import main
from graphq.formats.onnx import storage
from graphq.recipe import load_recipe
from tests.faults.test_writing import python
from tests.formats.onnx.weighted import adding, save_external, weights_of
from tests.passes.texts import parse

LAYER = "(float[N,64] x, float[64,64] W) => (float[N,64] y) { y = MatMul(x, W) }"


def run(command, **options):
    return CliRunner(**options).invoke(main, command.split(), catch_exceptions=False)


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(parse(LAYER), "m.onnx", save_as_external_data=True, location="weights")
    Path("calib").mkdir()
    for name in ("d.npy", "calib/0.npy", "calib/1.npy"):
        np.save(name, np.ones((2, 64), np.float32))
    Path("recipe").write_text("version: 1")
    Path("target").write_text('base: "onnxruntime"')
    Path("rules.py").write_text("")
    Path("data.py").write_text("import numpy\ndef rows(): return numpy.load('d.npy')")
    Path("soft").symlink_to("d.npy")
    Path("hard").hardlink_to("d.npy")
    Path("m.svg").symlink_to("m.onnx")


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"quantize m.onnx --data d.npy -o {name}"
            for name in ("calib/../d.npy", "soft", "hard", "weights")
        ),
        "quantize m.onnx --data calib -o calib/1.npy",
        "quantize m.onnx --data data.py:rows -o data.py",
        "quantize m.onnx --data data.py:rows -o d.npy",
        "quantize m.onnx --recipe recipe -o q.onnx --save-recipe recipe",
        "quantize m.onnx --target target -o target",
        "quantize m.onnx -o q.onnx --save-recipe m.onnx",
        "quantize m.onnx -o q.onnx --save-recipe ./q.onnx",
        "calibrate m.onnx --data d.npy -o weights",
        "debug m.onnx m.onnx --data calib --csv calib/0.npy",
        "opt m.onnx --rules rules.py --passes inline -o rules.py",
        "opt m.onnx --passes float16(data='d.npy') -o d.npy",
        "show m.onnx -o m.svg",
    ],
)
def test_an_input_is_never_an_output(command):
    before = everything()
    result = run(command)
    assert result.exit_code == 2 and ("would overwrite" in result.stderr or "two outputs" in result.stderr)
    assert everything() == before


def test_statistics_are_inputs_too():
    assert run("calibrate m.onnx --data d.npy -o stats").exit_code == 0
    assert run("calibrate m.onnx --data d.npy -o stats").exit_code == 0
    assert "would overwrite" in run("quantize m.onnx --stats stats -o stats").stderr


@pytest.mark.parametrize("by_command", [True, False])
def test_a_side_file_replaces_only_that_of_the_model_that_it_replaces(by_command, monkeypatch):
    def rewrite(source, target):
        if by_command:
            return run(f"opt {source} -o {target} --passes inline").exit_code == 0
        try:
            graphq.save(graphq.load(graphq.load(source).to_onnx()), target)
        except graphq.GraphqError:
            return False
        return True

    monkeypatch.setattr(storage, "_MAX_INLINE_WEIGHT_BYTES", 0)
    save_external(adding(1, 2), Path("model.onnx"))
    assert rewrite("model.onnx", "model.onnx")
    Path("model.onnx").rename("float.onnx")
    before = everything()
    assert not rewrite("float.onnx", "model.onnx") and not rewrite("float.onnx", "model.onnx.data")
    assert everything() == before and weights_of(onnx.load("float.onnx")) == [1, 2]


def test_packing_spares_the_shards_of_a_source_in_another_folder():
    assert run("pack m.onnx -o web --dtype float16").exit_code == 0
    manifest = Path("web/weights_manifest.json").rename("source.json")
    manifest.write_text(manifest.read_text().replace("group1", "web/group1"))
    before = everything()
    assert "would overwrite" in run("pack source.json -o web --dtype uint8").stderr
    assert everything() == before


@pytest.mark.parametrize(
    "command", ["show n.onnx", "opt n.onnx -o o.onnx --origins", "compare n.onnx n.onnx --data d.npy"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_names_stay_text(command, encoding):
    model, name = parse(LAYER), "\x1b]0;title\x07\x9b\u8f93"
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "n.onnx")
    printed = run(command, charset=encoding).output
    assert "\\x1b]0;title" in printed and not set(printed) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    "command",
    [
        "show n.onnx",
        "edit n.onnx -o o.onnx --opset 21",
        "edit n.onnx -o o.onnx --dim z=1",
        "compare n.onnx n.onnx --data d.npy",
    ],
)
def test_a_name_starts_no_line(command):
    model, name = parse(LAYER), "a\nforged"
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "n.onnx")
    printed = run(command).output
    assert printed.count("a\\nforged") == printed.count("forged") > 0


def test_a_message_stays_text():
    assert "\\x1b[2J" in run("show \x1b[2J").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", ["--help", "opt m.onnx -o - --passes inline"])
def test_a_full_standard_output(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "graphq", *arguments.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "No space left" in done.stderr


@pytest.mark.parametrize("ignored", [False, True], ids=["plain", "nohup"])
def test_a_hangup_leaves_no_draft(ignored):
    before = {path.name for path in Path().iterdir()}
    code = "signal.signal(1, signal.SIG_IGN)\n" * ignored
    code += "with unwinding_on_signals(), replacing('out'): os.kill(os.getpid(), 1)"
    assert python(code).returncode == (0 if ignored else 128 + signal.SIGHUP)
    assert {path.name for path in Path().iterdir()} - before == ({"out"} if ignored else set())


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_a_comment_ends_with_its_line(end):
    Path("recipe").write_bytes(f"# why{end}mode: WEIGHTS{end}".encode())
    assert load_recipe("recipe") == load_recipe("mode: WEIGHTS")
    graph = f'# why{end}node {{ name: "x" op: "Placeholder" attr {{key: "dtype" value {{type: 1}}}} }}'
    assert [value.name for value in graphq.load(graph.encode()).graph.inputs] == ["x"]
