import collections
import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

import graphq
from graphq.formats.samples import sample_names
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import assert_feeds, random, taking

ROWS = random(12, 3)
CLEAN = [{"x": row[None]} for row in ROWS]
MODEL = taking("float[N, 3] x")
PAIR = taking("float[N, 3] x, int64[N] id")
PAIRS = [{**feed, "id": np.array([index])} for index, feed in enumerate(CLEAN)]


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, x=ROWS),
        lambda path: np.savez(path, ROWS, np.arange(12)),
        lambda path: np.savez(path, **{"x:0": ROWS}),
        lambda path: np.savez(path, x=np.asfortranarray(ROWS)),
        lambda path: np.savez(path, x=ROWS.astype(">f8")),
        lambda path: np.savez(path, names=np.array([{}, None]), x=ROWS, labels=np.full(12, np.nan)),
        lambda path: np.savez_compressed(path, labels=np.arange(12), x=ROWS),
    ],
)
def test_npz(save, tmp_path):
    save(tmp_path / "my däta.npz")
    assert_feeds(read_samples(tmp_path / "my däta.npz", MODEL), CLEAN)


def test_a_folder_is_read_in_natural_order_without_its_stray_files(tmp_path):
    for index, row in enumerate(ROWS):
        np.save(tmp_path / f"sample{index}.npy", row)
    np.save(tmp_path / "labels.npy", np.arange(12))
    for stray in ("README.txt", ".DS_Store", "._sample0.npy", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "__MACOSX").mkdir()
    assert_feeds(read_samples(str(tmp_path), MODEL), CLEAN)


def save_files(folder, **series):
    for pattern, arrays in series.items():
        for index, array in enumerate(arrays):
            np.save(folder / pattern.replace("N", str(index)), array)
    return folder


def save_in_turn(folder, arrays, tail=b""):
    with (folder / "all.npy").open("wb") as file:
        for array in arrays:
            np.save(file, array)
        file.write(tail)
    return folder / "all.npy"


def save_unnamed(folder, arrays):
    np.savez(folder / "all.npz", *arrays)
    return folder / "all.npz"


def save_tensors(folder, arrays):
    for index, array in enumerate(arrays):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, "x"), folder / f"input_{index}.pb")
    return folder


def save_by_class(folder):
    for index, row in enumerate(ROWS):
        np.save(folder / f"{index}_{['target', 'noise', 'y'][index % 3]}", row)
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "save",
    [
        lambda folder: save_in_turn(folder, ROWS),
        lambda folder: save_in_turn(folder, [ROWS, np.arange(12)]),
        lambda folder: save_unnamed(folder, ROWS),
        lambda folder: save_unnamed(folder, [ROWS, np.array([{}, None])]),
        lambda folder: dict(np.load(save_unnamed(folder, ROWS))),
        lambda folder: save_tensors(folder, ROWS),
        lambda folder: save_files(folder, input_N=ROWS, output_N=np.ones((12, 5))),
        lambda folder: save_files(folder, x=ROWS[:1], x_N=ROWS[1:]),
        save_by_class,
    ],
)
def test_each_sample_counts_once(save, tmp_path):
    assert_feeds(read_samples(save(tmp_path), MODEL), CLEAN)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda folder: save_files(folder, in_N=ROWS, outN=ROWS), "out0.npy fits the model, but may be"),
        (lambda folder: save_unnamed(folder, [ROWS, ROWS]), "unclear which of its 2"),
        (lambda folder: save_unnamed(folder, [ROWS, np.arange(12)] * 2), "unclear which of its 4"),
        (lambda folder: save_in_turn(folder, [ROWS], ROWS.tobytes()), "more than its header declares"),
        (lambda folder: [list(ROWS)], "a list of 12 samples"),
        (lambda folder: [CLEAN[:2]], "a list of 2 samples"),
    ],
)
def test_what_may_or_may_not_be_a_sample_is_refused(save, cause, tmp_path):
    with pytest.raises(graphq.GraphqError, match=cause):
        read_samples(save(tmp_path), MODEL)


@pytest.mark.parametrize(
    ("series", "count", "warning"),
    [
        ({"x": [ROWS], "more": [ROWS]}, 12, "more.npy is not read"),
        ({"N": ROWS, "sub/N": ROWS}, 12, "sub is not read"),
        ({"N": ROWS, "20_target": [np.ones(4)]}, 12, "20_target.npy is not read"),
        ({"N": [*ROWS, ROWS[:0]]}, 12, "empty samples are left out: 1"),
        ({"catN": ROWS, "dogN": ROWS}, 24, "both cat0.npy and dog0.npy"),
    ],
)
def test_nothing_is_passed_over_in_silence(series, count, warning, tmp_path):
    (tmp_path / "sub").mkdir()
    with pytest.warns(UserWarning, match=warning):
        assert len(read_samples(save_files(tmp_path, **series), MODEL)) == count


def test_a_folder_with_a_file_for_each_input(tmp_path):
    for name, array in {"x": ROWS, "id": np.arange(12), "scores": np.ones(5)}.items():
        np.save(tmp_path / name, array)
    assert_feeds(read_samples(tmp_path, PAIR), PAIRS)


@pytest.mark.parametrize("names", [("x", "id"), ("", "")])
def test_onnx_test_data_sets(names, tmp_path):
    for index, feed in enumerate(PAIRS):
        (folder := tmp_path / f"test_data_set_{index}").mkdir()
        (folder / "output_0.pb").write_bytes(b"")
        for position, (name, array) in enumerate(zip(names, feed.values(), strict=True)):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"input_{position}.pb")
    assert_feeds(read_samples(tmp_path, PAIR), PAIRS)
    assert_feeds(read_samples(tmp_path / "test_data_set_3", PAIR), PAIRS[3:4])


def test_a_function_in_a_script_may_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_data.py").write_text(f"ROWS = {ROWS.tolist()}")
    (tmp_path / "data.py").write_text(
        "def rows():\n    from neighbour_of_data import ROWS\n    yield from ROWS"
    )
    assert_feeds(read_samples(f"{tmp_path}/data.py:rows", MODEL), CLEAN)


class Reader:
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def reusing_one_buffer():
    buffer = np.empty(3, np.float32)
    for row in ROWS:
        buffer[:] = row
        yield buffer


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: {"x": ROWS},
        lambda: list(ROWS),
        lambda: ROWS.tolist(),
        lambda: [(row, 7) for row in ROWS],
        lambda: [(collections.UserDict(feed), 7) for feed in CLEAN],
        lambda: Reader(CLEAN),
        lambda: reusing_one_buffer,
        reusing_one_buffer,
    ],
)
def test_python_objects(make):
    samples = read_samples(make(), MODEL)
    assert_feeds(samples, CLEAN)
    assert_feeds(samples, CLEAN)
    assert_feeds(pickle.loads(pickle.dumps(samples[2:5])), CLEAN[2:5])
    assert read_samples(samples, MODEL) is samples


def test_tuples_feed_the_inputs_in_order():
    assert_feeds(read_samples([(*feed.values(), "label") for feed in PAIRS], PAIR), PAIRS)
    assert_feeds(read_samples([(tuple(feed.values()), 7) for feed in PAIRS], PAIR), PAIRS)


def test_an_onnx_runtime_data_reader():
    from onnxruntime.quantization import CalibrationDataReader

    assert_feeds(read_samples(type("Real", (Reader, CalibrationDataReader), {})(CLEAN), MODEL), CLEAN)


@pytest.mark.slow
def test_a_pytorch_data_loader():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(ROWS, requires_grad=True), torch.arange(12))
    samples = read_samples(torch.utils.data.DataLoader(dataset, batch_size=4), MODEL)
    assert_feeds(samples, [{"x": rows} for rows in np.split(ROWS, 3)])


def test_a_pickle_refers_to_the_file(tmp_path):
    np.save(tmp_path / "x.npy", random(4, 50_000))
    samples = read_samples(tmp_path / "x.npy", taking("float[N, M] x"))
    assert len(pickle.dumps(samples)) < 2000
    assert_feeds(pickle.loads(pickle.dumps(samples)), list(samples))


@pytest.mark.parametrize("kind", ["stored", "compressed", "generator"])
def test_memory_holds_a_few_samples_not_all(kind, tmp_path):
    stack = np.ones((200, 50_000), np.float32)
    data = tmp_path / "stack.npz"
    if kind == "generator":
        data = (row.copy() for row in stack)
    else:
        (np.savez if kind == "stored" else np.savez_compressed)(data, x=stack)
    tracemalloc.start()
    try:
        assert sum(len(feed["x"]) for feed in read_samples(data, taking("float[N, M] x"))) == 200
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 4
    finally:
        tracemalloc.stop()


def test_sample_names(tmp_path):
    np.savez(tmp_path / "0.npz", **{"Mfcc:0": ROWS, "labels": ROWS})
    assert sample_names(tmp_path) == sample_names(tmp_path / "0.npz") == ["Mfcc", "labels"]
    assert sample_names(CLEAN) == ["x"]
    assert sample_names(ROWS) == sample_names(iter(CLEAN)) == sample_names(tmp_path / "none.npz") == []


def truncated(path):
    np.save(path, ROWS)
    path.write_bytes(path.read_bytes()[:-1])


def checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.npy", lambda path: None, "No such file"),
        ("a.npy", truncated, "truncated"),
        ("a.npy", lambda path: np.save(path, np.array([{"x": ROWS}])), "unpickles nothing"),
        ("a.npy", lambda path: np.save(path, ROWS[:0]), "no samples"),
        (
            "a.npz",
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "Git LFS pointer",
        ),
        ("a.npz", lambda path: path.write_text("1,2,3"), "not a valid .npz"),
        ("a.npz", lambda path: np.savez(path, images=ROWS), "'x' is missing; the sample holds 'images'"),
        ("a.pkl", lambda path: path.write_bytes(pickle.dumps(ROWS)), "Python pickle"),
        ("a.pt", checkpoint, "PyTorch checkpoint"),
        ("a.xml", lambda path: path.write_text("1,2,3"), "samples are .npy or .npz"),
        ("folder", lambda path: path.mkdir(), "no samples"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, make, cause, tmp_path):
    make(tmp_path / name)
    with pytest.raises(graphq.GraphqError, match=cause) as refusal:
        read_samples(tmp_path / name, MODEL)
    assert str(refusal.value).count(str(tmp_path / name)) == 1


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def row(): pass", "defines no 'rows'; did you mean 'row'"),
        ("def rows():\n    yield 1 / 0", "data.py, line 2: ZeroDivisionError"),
        ("def rows(): pass", "expected arrays or dicts of arrays, not NoneType"),
        ("def rows(): return []", "data.py:rows: no samples"),
        ("def rows(", "SyntaxError"),
    ],
)
def test_a_faulty_script(code, cause, tmp_path):
    (tmp_path / "data.py").write_text(code)
    with pytest.raises(graphq.GraphqError, match=cause):
        read_samples(f"{tmp_path}/data.py:rows", MODEL)
