import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import graphq
from graphq import Data
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import random, taking

ROWS = np.float32([[1.5, -2, 1234.5], [0.25, 4, 6]])
MODEL = taking("float[N,3] x")


def read(folder, text, model=MODEL, **settings):
    (path := folder / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    samples = read_samples(Data(path, **settings), model)
    return {name: np.concatenate([x[name] for x in samples]) for name in samples[0]}


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,1234.5\n0.25,4,6",
        "\ufeffa,b,c\r\n1.5, -2, 1.2345E+03\r\n.25,4,6\r\n\r\n",
        "sep=;\na;b;c\n1,5;-2;1.234,5\n0,25;4;6\n",
        'a\tb\tc\n150%\t(2)\t"$1,234.50"\n25%\t4\t6\n',
        "Größe;b;c\n1,5;-2;1 234,5\n0,25;4;6\n".encode("cp1252"),
        "Results, 2024\n\na,b,c,,\n1.5,-2,1234.5,,\n,,,,\na,b,c,,\n0.25,4,6,,\nSource: a survey,,,,\n",
        ",0,1,2\n0,1.5,-2,1234.5\n1,0.25,4,6\n",
        "0,1,2\n1.5,-2,1234.5\n0.25,4,6\n",
    ],
)
def test_a_table_as_people_save_it(text, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, text)["x"], ROWS, strict=True)


def test_totals_names_and_labels_are_left_out_with_a_word(tmp_path):
    with pytest.warns(UserWarning) as said:
        found = read(tmp_path, "who,a,b,c,Label\nA,1.5,-2,1234.5,0\nB,0.25,4,6,1\nTotal,1.75,2,1240.5,1")
    assert all(any(x in str(each.message) for each in said) for x in ("line 4 is left out", "'who', 'Label'"))
    np.testing.assert_array_equal(found["x"], ROWS)


@pytest.mark.parametrize("columns", ["c,a,b", "4,2-3", ["c", 2, "B"]])
def test_columns_are_chosen_by_name_or_number(columns, tmp_path):
    found = read(tmp_path, "n,a,b,c\n9,-2,1234.5,1.5\n9,4,6,0.25", columns=columns)
    np.testing.assert_array_equal(found["x"], ROWS)


def test_columns_feed_the_inputs_of_their_names(tmp_path):
    model = taking("float[N,1] x, string[N,1] home_town, bool[N] member")
    found = read(tmp_path, 'Member,age,Home Town,X\nTRUE,3,"Köln, DE",0.5\nFALSE,4,007,2', model)
    assert {name: x.tolist() for name, x in found.items()} == {
        "x": [[0.5], [2]], "home_town": [["Köln, DE"], ["007"]], "member": [True, False],
    }  # fmt: skip


def test_the_decimal_mark_and_the_number_of_rows_may_be_given(tmp_path):
    text = "".join(f"{index}.000;1;2\n" for index in range(1, 10))
    assert read(tmp_path, text, decimal="comma", max_samples=3)["x"][:, 0].tolist() == [2000, 5000, 8000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b;c\n1.234;2;3", "line 2, column 'a': '1.234' may be 1.234 or 1234; give --decimal"),
        ("a;b;c\n1,5;2.5;3", "'2.5' is not a number with a decimal comma"),
        ("a,b,c\n1,2,3\n1,,3", "line 3, column 'b': the cell is empty"),
        ("1,,3\n1,2,3\n1,2,3", "line 1, column 2: the cell is empty"),
        ("a,b,c\n1,2,3\n1,2,3\n1,5,2,3", "line 4 has 4 cells"),
        ("a,b,c,d\n1,2,3,4", "takes 3 values a row.*'d'.*--columns"),
        ("a,b,c\n", "no rows"),
        ("a,b,c\n1,2,3".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_the_place(text, cause, tmp_path):
    with pytest.raises(graphq.GraphqError, match=f"table.csv: .*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_safetensors_are_read_in_runs_of_rows(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("graphq.formats.samples.kinds.safetensors_files._ELEMENTS_READ_AT_ONCE", 7)
    save_file({"x": (rows := random(5, 3).astype(dtype)), "labels": np.arange(5)}, tmp_path / "a.safetensors")
    found = np.concatenate([x["x"] for x in read_samples(tmp_path, MODEL)])
    np.testing.assert_array_equal(found, rows.astype(np.float32), strict=True)
    (tmp_path / "b.safetensors").write_text("damaged")
    with pytest.raises(graphq.GraphqError, match=r"b\.safetensors: cannot read"):
        read_samples(tmp_path, MODEL)


def test_array_files_are_drawn_evenly_without_their_labels(tmp_path):
    for index in range(9):
        np.save(tmp_path / f"{index}.npy", np.full(3, index))
        np.save(tmp_path / f"label_{index}.npy", np.zeros(7))
    assert [x["x"].max() for x in read_samples(Data(tmp_path, max_samples=3), MODEL)] == [1, 4, 7]
