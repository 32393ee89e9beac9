import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphq.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/digits"
MODEL, DATA = EXAMPLE / "model.onnx", EXAMPLE / "samples.npz"


def quantize(*arguments):
    return CliRunner().invoke(main, ["quantize", *map(str, arguments)], catch_exceptions=False)


def test_the_summary_gives_size_error_and_float_layers(tmp_path):
    (tmp_path / "recipe").write_text('layers { name: "/conv1/*" exclude: true }')
    done = quantize(MODEL, "--data", DATA, "-o", tmp_path / "out.onnx", "--recipe", tmp_path / "recipe")
    assert done.exit_code == 0
    for expected in (
        "of the size",
        "the recipe excludes it   /conv1/Conv",
        " dB",
        "Top-1 agreement",
    ):
        assert expected in done.stdout
    assert "Calibrating" in done.stderr


def test_json_and_a_saved_recipe(tmp_path):
    first, second, recipe = (tmp_path / name for name in ("first.onnx", "second.onnx", "recipe.txtpb"))
    report = json.loads(
        quantize(MODEL, "--data", DATA, "-o", first, "--json", "--save-recipe", recipe).stdout
    )
    assert (report["mode"], report["bytes"]) == ("auto", first.stat().st_size)
    assert report["outputs"][0]["sqnr_db"] == report["sqnr_db"] > 35
    quantize(MODEL, "--data", DATA, "-o", second, "--recipe", recipe)
    assert second.read_bytes() == first.read_bytes()


def test_without_data_it_says_so(tmp_path):
    done = quantize(MODEL, "-o", tmp_path / "out.onnx")
    assert "give --data" in done.stdout
    assert "not checked" in done.stdout


def test_a_missed_budget_exits_with_1_and_leaves_the_earlier_file(tmp_path):
    out = tmp_path / "out.onnx"
    out.write_bytes(b"earlier")
    done = quantize(MODEL, "--data", DATA, "-o", out, "--min-sqnr", 140)
    assert (done.exit_code, out.read_bytes()) == (1, b"earlier")
    assert "closest" in done.stderr


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"image": np.full((2, 1, 8, 8), np.nan)}, "NaN"),
        ({"image": np.zeros((2, 1, 9, 9))}, "shape"),
        ({"image": np.zeros((0, 1, 8, 8))}, "sample"),
    ],
)
def test_bad_samples_exit_with_2_and_name_the_file(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    done = quantize(MODEL, "--data", tmp_path / "bad.npz", "-o", tmp_path / "out.onnx")
    assert done.exit_code == 2
    assert "bad.npz" in done.stderr
    assert cause in done.stderr
    assert not (tmp_path / "out.onnx").exists()
