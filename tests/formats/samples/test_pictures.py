import dataclasses
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import graphq
from graphq import Data
from graphq.cli import main
from graphq.debug import diagnose
from graphq.protos.recipe_pb2 import Preprocessing
from graphq.recipe import load_recipe
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import assert_feeds, taking

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)
RAW = taking("uint8[N,4,6,3] x")


def save(path, pixels=PIXELS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("declared", "settings", "arranged"),
    [
        ("float[N,3,4,6]", {}, lambda x: x.transpose(2, 0, 1)[None]),
        ("float[1,4,6,3]", {}, lambda x: x[None]),
        ("float[3,4,6]", {}, lambda x: x.transpose(2, 0, 1)),
        ("float[N,3,4,W]", {}, lambda x: x.transpose(2, 0, 1)[None]),
        ("float[N,H,W,C]", {"size": (4, 6), "layout": "nhwc"}, lambda x: x[None]),
    ],
)
@pytest.mark.parametrize("bgr", [False, True])
def test_size_and_layout_come_from_the_model(declared, settings, arranged, bgr, tmp_path):
    mean, std = np.float32([0.4, 0.5, 0.6]), np.float32([0.1, 0.2, 0.3])
    data = Data(save(tmp_path / "a.png"), mean=mean, std=std, bgr=bgr, **settings)
    expected = (PIXELS[..., :: -1 if bgr else 1].astype(np.float32) / 255 - mean) / std
    assert_feeds(read_samples(data, taking(f"{declared} x")), [{"x": arranged(expected)}])


def test_a_grey_model_gets_the_luminance_and_a_mask_is_made(tmp_path):
    [feed] = read_samples(save(tmp_path / "a.png"), taking("uint8[N,4,6] x, int64[N,2,2] pixel_mask"))
    np.testing.assert_allclose(feed["x"][0], PIXELS @ [0.299, 0.587, 0.114], atol=0.51)
    np.testing.assert_array_equal(feed["pixel_mask"], np.ones((1, 2, 2)))


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    return save(path, np.rot90(PIXELS), exif=exif)


@pytest.mark.parametrize(
    ("make", "seen"),
    [
        (rotated, PIXELS),
        (lambda path: save(path, GREY[..., 0]), GREY),
        (lambda path: save(path, GREY[..., 0].astype(np.uint16) * 257), GREY),
        (lambda path: save(path, np.dstack([PIXELS, np.zeros((4, 6), np.uint8)])), np.full_like(GREY, 255)),
        (lambda path: save(path, Image.new("P", (6, 4)), transparency=0), np.full_like(GREY, 255)),
        (lambda path: save(path, Image.fromarray(PIXELS).convert("CMYK"), format="TIFF"), PIXELS),
    ],
)
def test_a_picture_comes_out_as_a_person_sees_it(make, seen, tmp_path):
    assert_feeds(read_samples(make(tmp_path / "a.PNG"), RAW), [{"x": seen[None]}])


@pytest.mark.parametrize(
    ("resize", "size", "expected"),
    [
        ("crop", 4, PIXELS[:, 1:5]),
        ("stretch", (8, 6), PIXELS.repeat(2, axis=0)),
        ("pad", 6, np.pad(PIXELS, [(1, 1), (0, 0), (0, 0)], constant_values=114)),
    ],
)
def test_the_ways_of_resizing(resize, size, expected, tmp_path):
    data = Data(save(tmp_path / "a.png"), size=size, resize=resize, interpolation="nearest")
    assert_feeds(read_samples(data, taking("uint8[N,H,W,3] x")), [{"x": expected[None]}])


def test_nested_folders_are_drawn_from_evenly(tmp_path):
    for index in range(12):
        save(tmp_path / f"class{index // 3}/{index % 3}.png", np.full_like(PIXELS, index))
    for stray in ("labels.csv", "class0/._0.png", "Thumbs.db"):
        (tmp_path / stray).write_text("1,2")
    (tmp_path / "class0/loop").symlink_to(tmp_path)
    assert [x["x"].max() for x in read_samples(Data(tmp_path, max_samples=4), RAW)] == [1, 4, 7, 10]


def test_a_large_folder_says_how_many_are_drawn_and_costs_no_more_memory(tmp_path):
    picture, peaks = save(tmp_path / ".a.png"), []
    for name, folders in (("small", 3), ("large", 40)):
        for index in range(100 * folders):
            (folder := tmp_path / name / str(index // 100)).mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.png").hardlink_to(picture)
        tracemalloc.start()
        with pytest.warns(UserWarning, match=f"using 256 of {100 * folders:,} pictures"):
            assert len(read_samples(tmp_path / name, RAW)) == 256
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_every_unreadable_picture_is_named(tmp_path):
    whole = save(tmp_path / "good.png").read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[:60])
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(
        graphq.GraphqError, match=r"cut.png: the picture is damaged.*\n.*page.jpg: .* web page"
    ):
        read_samples(tmp_path, RAW)


@pytest.mark.parametrize(
    ("inputs", "settings", "cause"),
    [
        ("float[N,3,4,6] x", {}, "does not guess(.|\n)*--mean 0.5 --std 0.5"),
        ("float[N,3,4,6] x", {"mean": 0}, "both --mean and --std"),
        ("float[N,3,4,6] x", {"mean": 127.5, "std": 127.5}, "--mean 127.5/255 --std 127.5/255"),
        ("float[N,3,4,6] x", {"mean": [0, 0], "std": 1}, "one for each channel"),
        ("float[N,3,4,6] x", {"mean": 0, "std": 0}, "--std must be above 0"),
        ("float[N,3,4,6] x", {"size": 8}, "height and width are 4x6"),
        ("float[N,3,4,6] x", {"sample_rate": 8000}, "is for recordings"),
        ("float[N,3,H,W] x", {}, "--size"),
        ("float[N,C,H,W] x", {}, "--layout"),
        ("float[N,24] x", {}, "not the shape of a picture"),
        ("float[N,3,4,6] x, float[N] t", {}, "needs 'x', 't'"),
        ("uint8[N,3,4,6] x", {"mean": 0, "std": 1}, "drop --mean"),
    ],
)
def test_nothing_is_guessed(inputs, settings, cause, tmp_path):
    with pytest.raises(graphq.GraphqError, match=cause):
        read_samples(Data(save(tmp_path / "a.png"), **settings), taking(inputs))


def test_a_normalization_for_arrays_is_not_ignored(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS)
    with pytest.raises(graphq.GraphqError, match="--mean is for pictures"):
        read_samples(Data(tmp_path, mean=0, std=1), RAW)


def test_labels_beside_pictures_and_damaged_exif_data_are_passed_over(tmp_path):
    np.save(tmp_path / "labels.npy", [3])
    save(tmp_path / "a.png", exif=b"Exif\0\0not a header")
    assert_feeds(read_samples(tmp_path, RAW), [{"x": PIXELS[None]}])


@pytest.mark.parametrize("name", ["", "photos.zip"])
def test_files_of_no_known_kind_are_not_called_arrays(name, tmp_path):
    (tmp_path / "photos.zip").write_bytes(b"PK\3\4")
    with pytest.raises(graphq.GraphqError, match="a folder of any of these"):
        read_samples(Data(tmp_path / name, mean=0, std=1), RAW)


def test_the_debugger_s_recipe_records_the_preprocessing(tmp_path):
    model = taking("float[1,3,4,6] x")
    findings = diagnose(model, model, Data(save(tmp_path / "a.png"), mean=0.5, std=0.25, bgr=True))
    assert load_recipe(findings.recipe).preprocessing == Preprocessing(mean=[0.5], std=[0.25], bgr=True)


def test_every_command_with_data_and_the_recipe_have_every_setting():
    settings = {x.name for x in dataclasses.fields(Data)} - {"path"}
    assert settings == set(Preprocessing.DESCRIPTOR.fields_by_name)
    options = [{x.name for x in command.params} for command in main.commands.values()]
    assert (
        [x >= settings for x in options if "data" in x].count(True) == sum("data" in x for x in options) > 4
    )


def test_the_flags_reach_the_samples(tmp_path):
    graphq.save(taking("float[N,3,H,W] x", "{ y = Relu(x) }"), model := tmp_path / "m.onnx")
    command = ["compare", str(model), str(model), "--data", str(save(tmp_path / "a.png")), "--size", "4x6"]
    assert CliRunner().invoke(main, [*command, "--mean", "0", "--std", "1/255", "--bgr"]).exit_code == 0
    assert "is not a list of numbers" in CliRunner().invoke(main, [*command, "--std", "1/0"]).output
