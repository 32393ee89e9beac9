import pytest

from graphq.errors import InputError
from graphq.passes.training import read_config, read_overrides
from graphq.protos.graph_rewriter_pb2 import GraphRewriter, Quantization
from graphq.protos.quant_overrides_pb2 import QuantConfig

BLOCK = "quantization { delay: 48000 weight_bits: 8 symmetric: true }"
EXPECTED = Quantization(delay=48000, weight_bits=8, symmetric=True)
PIPELINE = f"""# graph_rewriter {{ quantization {{ delay: 1 }} }}, and it's café {{
model {{ ssd {{ aspect_ratios: [1.0, 0.5] quantization < delay: 2 > type: 'graph_rewriter {{' }} }}
[lstm_object_detection.protos.lstm_model] {{ train_unroll_length: 4 }}
train_input_reader: {{ input_path: "C:\\\\data\\"#}}\\\\" }}
graph_rewriter: # 8 bits
{{
  {BLOCK}
  [my.extension] {{ size: 3 }}
}}
eval_config {{ num_examples: 8000 }}
"""


@pytest.mark.parametrize(
    "source",
    [BLOCK, f"graph_rewriter {{ {BLOCK} }}", PIPELINE, EXPECTED, GraphRewriter(quantization=EXPECTED)],
)
def test_every_form_gives_the_same_settings(source):
    assert read_config(source) == EXPECTED


@pytest.mark.parametrize(("kind", "newline"), [(str, "\r\n"), (lambda path: path, "\r")])
def test_a_pipeline_saved_on_another_system_reads_the_same(tmp_path, kind, newline):
    path = tmp_path / "pipeline.config"
    path.write_text(PIPELINE, encoding="utf-8-sig", newline=newline)
    assert read_config(kind(path)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PIPELINE.replace("weight_bits", "weight_bit").encode(), '7:31 : .* no field named "weight_bit"'),
        (b"model { ssd {} }", "no graph_rewriter or quantization block"),
        (b"", "no graph_rewriter or quantization block"),
        (2 * PIPELINE.encode(), "more than one graph_rewriter block"),
        (PIPELINE.encode()[:-40], "braces do not match"),
        (PIPELINE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    path = tmp_path / "bad.config"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"bad.config: .*{message}"):
        read_config(path)


@pytest.mark.parametrize(
    "wrapping", ["{}", "quant_overrides {{ {} }}", "[lstm.quant_overrides] {{ {} }} model {{}}"]
)
def test_overrides_are_read_bare_or_wrapped(wrapping):
    block = 'quant_configs { op_name: "a/b" quant_op_name: "q" fixed_range: true }'
    assert [entry.op_name for entry in read_overrides(wrapping.format(2 * block)).quant_configs] == [
        "a/b",
        "a/b",
    ]


def test_field_numbers_and_defaults_are_those_of_existing_configs():
    def fields(message):
        return [(field.number, field.name, field.default_value) for field in message.DESCRIPTOR.fields]

    widths = [("delay", 500000), ("weight_bits", 8), ("activation_bits", 8)]
    named = [("op_name", ""), ("quant_op_name", ""), ("fixed_range", False), ("min", -6), ("max", 6)]
    assert fields(Quantization) == [(n, *x) for n, x in enumerate([*widths, ("symmetric", False)], 1)]
    assert fields(QuantConfig) == [(n, *x) for n, x in enumerate([*named, *widths], 1)]


def test_a_brace_in_a_files_name_does_not_make_it_text(tmp_path):
    (path := tmp_path / "{run}.config").write_text(BLOCK)
    assert read_config(str(path)) == EXPECTED


def test_another_kind_of_source_is_refused():
    with pytest.raises(InputError, match="message, text or path, not dict"):
        read_config({"delay": 1})
