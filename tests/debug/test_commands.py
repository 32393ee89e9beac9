"""`graphq debug`, `compare` and `show`, and the page."""

import csv
import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphq
from graphq.cli import main
from graphq.debug.report import quantization_page
from graphq.debug.sketch import sketch
from graphq.recipe import load_recipe
from graphq.runtime.timing import Latency
from tests.debug.models import DIGITS, perceptron, sequences

HOSTILE = ("<script>document.title='ran'</script>", '=1+1 [bold] $x^$ "q"')
SVG = "{http://www.w3.org/2000/svg}"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model with hostile names, calibrated on samples that are too quiet."""
    folder = tmp_path_factory.mktemp("debug")
    model, quantized, data = folder / "float.onnx", folder / "<i>.onnx", folder / "data.npy"
    onnx.save(perceptron(HOSTILE), model)
    recipe = "repair: false activations { granularity: PER_TENSOR move_outliers: false }"
    graphq.save(graphq.quantize(model, sequences(scale=0.2), recipe=recipe).model, quantized)
    np.save(data, np.concatenate([feed["x"] for feed in sequences()]))
    return model, quantized, "--data", data


@pytest.fixture(scope="module")
def debugged(files):
    folder = files[0].parent
    wanted = (
        "--csv",
        folder / "layers.csv",
        "--report",
        folder / "page.html",
        "--save-recipe",
        folder / "advice",
    )
    return folder, run("debug", *files, *wanted)


def test_debug_prints_layers_causes_and_advice(debugged):
    folder, printed = debugged
    assert all(
        text in printed for text in (*HOSTILE, "A range that is too narrow", "The planner's recipe gives")
    )
    assert load_recipe(folder / "advice").layers[0].name == [HOSTILE[0]]


def test_names_stay_text_in_the_csv(debugged):
    with (debugged[0] / "layers.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["layer"] for row in rows] == [HOSTILE[0], f"'{HOSTILE[1]}"]
    assert float(rows[0]["own_sqnr_db"]) < 10 and float(rows[0]["clipping"]) > 0.9


def test_the_page_stands_alone_and_names_stay_text(debugged):
    page = (debugged[0] / "page.html").read_text("utf-8")
    assert page.count("<script") == 1 and "<i>." not in page and HOSTILE[0] in html.unescape(page)
    assert not re.search(r"https?:|src=|@import", page)
    assert page.index("is ruined") < page.index("<svg") < page.index("<table")


@pytest.mark.slow
def test_the_table_sorts_in_a_browser(debugged, tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    clicks = """<script>
        const own = [...document.querySelectorAll("#layers th")].find(x => x.textContent == "Own");
        const order = () => [...document.querySelectorAll("#layers tbody tr")].map(row => row.id);
        const seen = [own.click() ?? order(), own.click() ?? order()];
        const heights = [...document.querySelectorAll("svg")].map(x => x.getBoundingClientRect().height);
        document.body.textContent = JSON.stringify({seen, heights, title: document.title});
    </script>"""
    (page := tmp_path / "page.html").write_text(
        (debugged[0] / "page.html").read_text("utf-8") + clicks, "utf-8"
    )
    options = (
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
    )
    shown = subprocess.run(
        [chromium, *options, "--dump-dom", page.as_uri()], capture_output=True, timeout=120, check=True
    )
    result = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout.decode(), re.S)[1]))
    assert result["seen"] == [["layer-1", "layer-2"], ["layer-2", "layer-1"]]
    assert len(result["heights"]) == 3 and min(result["heights"]) > 80
    assert result["title"] == "<i>.onnx · graphq"


@pytest.mark.parametrize("mode", ["dynamic", "weights", "weights4", "float16"])
def test_a_page_without_data_shows_what_is_known(mode):
    model = graphq.load(DIGITS / "model.onnx")
    page = quantization_page(model, graphq.quantize(model, mode=mode), "out.onnx", (4000, 1000))
    assert "was not checked" in page and "/hidden/Gemm" in page and "0.25" in page and "<svg" not in page


def test_the_page_gives_each_layers_scheme_and_reason_and_the_latency():
    model, recipe = graphq.load(perceptron()), 'mode: STATIC layers { name: "second" scheme: "weights" }'
    result = graphq.quantize(model, sequences(), recipe=recipe)
    result.report.latency = Latency(0.004, 0.003, 0.75)
    page = quantization_page(model, result, "out.onnx", (4000, 1000), sequences())
    first, second = re.findall(r'<tr id="layer-.*?</tr>', page, re.S)
    assert re.search("<td>(static|dynamic)</td>", first) and "recipe asks" not in first
    assert "<td>weights</td>" in second and "the recipe asks for it" in second
    assert "4 ms → 3 ms" in page


def test_debug_as_json(files):
    findings = json.loads(run("debug", *files, "--json", "--layer-samples", 2))
    assert (findings["samples"], findings["layer_samples"]) == (6, 2)
    assert findings["layers"][0]["kernel"]["is_integer"] and findings["causes"][0]["kind"] == "clipping"


def test_debug_refuses_a_float_model(files):
    assert "has no quantized layer" in run("debug", files[1], files[0], *files[2:], status=2)


def test_debug_does_not_overwrite_what_it_reads(files):
    assert "would overwrite" in run("debug", *files, "--csv", files[1], status=2)


def test_compare_agrees_with_the_function(files):
    figures = json.loads(run("compare", *files, "--json"))
    assert figures["outputs"][0]["sqnr_db"] == pytest.approx(graphq.compare(*files[:2], files[3]).sqnr_db)
    assert figures["bytes"] == files[1].stat().st_size and figures["latency"]["ratio"] > 0
    assert re.search(
        r"y +signal +[\d.]+ ± [\d.]+ dB.*Floor +missed.*Size.*Latency", run("compare", *files), re.S
    )


def test_show_prints_the_model_or_part_of_it(files):
    assert run("show", files[0]) == f"{graphq.load(files[0])}\n"
    assert re.findall(r"= (\w+)", run("show", files[0], "--around", "b", "--radius", 1)) == [
        "MatMul",
        "Add",
        "Tanh",
    ]
    assert "# dynamic, from" in run("show", files[0], "--passes", "insert-quantizers", "--origins")
    assert "did you mean '/conv1/Conv'" in run(
        "show", DIGITS / "model.onnx", "--around", "conv1/Conv", status=2
    )
    assert ".svg" in run("show", files[0], "-o", files[0], status=2)


def boxes_of(path):
    for group in ElementTree.parse(path).iter(f"{SVG}g"):
        x, y = map(float, re.findall(r"[\d.]+", group.get("transform")))
        width, height = (float(group.find(f"{SVG}rect").get(side)) for side in ("width", "height"))
        yield (
            group.get("class"),
            [text.text for text in group.iter(f"{SVG}text")],
            (x - width / 2, x + width / 2, y, y + height),
        )


def test_the_picture_marks_quantized_parts_and_names_stay_text(files, tmp_path):
    run("show", files[1], "-o", tmp_path / "graph.svg")
    kinds = {text: kind for kind, texts, _ in boxes_of(tmp_path / "graph.svg") for text in texts}
    assert [kinds[x] for x in (*HOSTILE, "QuantizeLinear", "Tanh")] == [
        "quantized",
        "quantized",
        "quantizer",
        "float",
    ]


def test_boxes_of_a_branching_graph_do_not_overlap(tmp_path):
    lines = [f"v{i} = Add(v{(i - 1) // 2}, v{max(i - 7, 0)})" for i in range(1, 40)]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2] v0) => (float[2] v39) {{ {" ".join(lines)} }}'
    )
    onnx.save(model, tmp_path / "model.onnx")
    run("show", tmp_path / "model.onnx", "-o", tmp_path / "graph.svg")
    spans = [span for *_, span in boxes_of(tmp_path / "graph.svg")]
    overlaps = [
        (a, b) for a in spans for b in spans if a[0] < b[1] and b[0] < a[1] and a[2] < b[3] and b[2] < a[3]
    ]
    assert len(spans) == len(overlaps) == 41


def test_a_graphdef_is_drawn_with_its_control_edges():
    model = graphq.load(b"""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "wait" op: "NoOp" }
        node { name: "y" op: "Relu" input: "x" input: "^wait" attr { key: "T" value { type: DT_FLOAT } } }
    """)
    edges = {(a.title, b.title, value is None) for a, b, value in sketch(model).edges(data="value")}
    assert {("NoOp", "Relu", True), ("Relu", "y", False)} < edges
