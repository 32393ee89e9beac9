import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphq
from graphq.calibrate import Statistics, load_statistics, save_statistics
from graphq.cli import main
from graphq.numerics import sqnr
from graphq.runtime import open_session
from tests.calibrate.models import branching

MODEL, SAMPLES = "examples/digits/model.onnx", "examples/digits/samples.npz"


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_merged_files_quantize_as_one_file_does(tmp_path):
    images = np.load(SAMPLES)["image"]
    for name, part in {"a": images[:32], "b": images[32:64]}.items():
        np.save(tmp_path / f"{name}.npy", part)
        done = run(
            "calibrate", MODEL, "--data", tmp_path / f"{name}.npy", "-o", tmp_path / name, "--provider", "cpu"
        )
        assert done.exit_code == 0, done.output
    save_statistics(graphq.calibrate_activations(MODEL, list(images[:64, None])), tmp_path / "whole")
    for output, names in {"merged.onnx": ["b", "a"], "whole.onnx": ["whole"]}.items():
        done = run("quantize", MODEL, *[f"--stats={tmp_path / x}" for x in names], "-o", tmp_path / output)
        assert done.exit_code == 0, done.output
    assert (tmp_path / "merged.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "whole.onnx").graph.node}


def test_statistics_that_lack_any_one_value_still_give_a_model():
    images = np.load(SAMPLES)["image"][:32]
    full = graphq.calibrate_activations(MODEL, images)
    expected = open_session(graphq.load(MODEL)).run({"image": images})["logits"]
    for absent in full:
        rest = Statistics(
            {name: x for name, x in full.items() if name != absent}, full.samples, full.fingerprint
        )
        found = open_session(graphq.quantize(MODEL, stats=rest).model).run({"image": images})
        assert sqnr(expected, found["logits"]) > 20


def test_a_branch_is_covered_and_one_never_taken_is_reported(tmp_path):
    graphq.save(branching(), tmp_path / "model.onnx")
    for sign in (1, -1):
        np.save(tmp_path / "x.npy", sign * np.float32([[1, 2]]))
        done = run(
            "calibrate", tmp_path / "model.onnx", "--data", tmp_path / "x.npy", "-o", tmp_path / "stats"
        )
        assert ("no finite data" in done.stderr) == (sign < 0)
        assert load_statistics(tmp_path / "stats")["inner"].empty == (sign < 0)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--provider=Abacus", "provider Abacus is not installed; ONNX Runtime has"),
        ("--data=absent.npz", "absent.npz"),
    ],
)
def test_a_refusal_leaves_the_earlier_file(tmp_path, option, words):
    (tmp_path / "stats").write_text("earlier")
    done = run("calibrate", MODEL, "--data", SAMPLES, "-o", tmp_path / "stats", option)
    assert (done.exit_code, (tmp_path / "stats").read_text()) == (2, "earlier")
    assert words in done.stderr


def test_the_model_is_not_overwritten(tmp_path):
    graphq.save(branching(), model := tmp_path / "model.onnx")
    done = run("calibrate", model, "--data", SAMPLES, "-o", model)
    assert done.exit_code == 2
    assert "would overwrite" in done.stderr


def test_quantize_refuses_the_statistics_of_another_model(tmp_path):
    done = run("quantize", MODEL, "--stats", "tests/calibrate/version1.stats", "-o", tmp_path / "out.onnx")
    assert done.exit_code == 2
    assert "another model" in done.stderr
