from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import graphq
from graphq import Data
from graphq.cli import main
from graphq.formats.samples.recipes import merge_preprocessing
from graphq.recipe import load_recipe

DIGITS = Path(__file__).parents[2] / "examples/digits"


def test_a_saved_recipe_repeats_the_preprocessing(tmp_path):
    for index, [image] in enumerate(np.load(DIGITS / "samples.npz")["image"][:8]):
        Image.fromarray(np.uint8(image * 255)).save(tmp_path / f"{index}.png")

    def quantize(name, *options):
        command = ["quantize", DIGITS / "model.onnx", "--data", tmp_path, "-o", tmp_path / name, *options]
        assert (result := CliRunner().invoke(main, [*map(str, command)])).exit_code == 0, result.output
        return (tmp_path / name).read_bytes()

    recipe = tmp_path / "recipe.txtpb"
    first = quantize("a.onnx", "--mode", "static", "--mean", "0", "--std", "2/3", "--save-recipe", recipe)
    assert load_recipe(recipe).preprocessing.std == [2 / 3]
    assert quantize("b.onnx", "--recipe", recipe, "--report", tmp_path / "page.html") == first


@pytest.mark.parametrize(
    ("recorded", "given", "expected"),
    [
        ("mean: 0 std: 1 bgr: true", Data("a.png", std=2), {"mean": [0], "std": 2, "bgr": True}),
        ("mean: 0 std: 1 bgr: true", Data("a.png", processor="p"), {"processor": "p"}),
        ("mean: 0 std: 1 max_samples: 5", Data("a.npz"), {"max_samples": 5}),
        ("processor: 'p'", Data("a.wav", sample_rate=8000), {"sample_rate": 8000}),
        ("decimal: 'comma'", Data("a.csv", columns="a, 2"), {"decimal": "comma", "columns": "a, 2"}),
        ("", Data("a.png"), {"processor": "beside-model"}),
    ],
)
def test_flags_come_before_the_recipe_and_that_before_the_model(recorded, given, expected, tmp_path):
    graphq.save(graphq.load(DIGITS / "model.onnx"), tmp_path / "model.onnx")
    (tmp_path / "preprocessor_config.json").write_text("{}")
    recipe = load_recipe(f"preprocessing {{ {recorded} }}")
    assert merge_preprocessing(given, graphq.load(tmp_path / "model.onnx"), recipe).settings == expected
    assert {field.name for field, _ in recipe.preprocessing.ListFields()} == expected.keys()
