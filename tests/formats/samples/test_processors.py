import json

import numpy as np
import pytest
from PIL import Image

import graphq
from graphq import Data
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import taking
from tests.formats.samples.test_pictures import PIXELS
from tests.formats.samples.test_recordings import save, tone

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def transformers():
    return pytest.importorskip("transformers")


def configured(folder, **config):
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(("shape", "axes"), [("[N,3,4,6]", (0, 3, 1, 2)), ("[N,4,6,3]", (0, 1, 2, 3))])
def test_the_processor_beside_the_model_prepares_pictures(shape, axes, tmp_path):
    size = {"height": 4, "width": 6}
    configured(tmp_path, image_processor_type="ViTImageProcessor", size=size, image_mean=0.25, image_std=0.5)
    (tmp_path / "onnx").mkdir()
    graphq.save(taking(f"float{shape} x"), tmp_path / "onnx/model.onnx")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    [feed] = read_samples(tmp_path / "a.png", graphq.load(tmp_path / "onnx/model.onnx"))
    np.testing.assert_allclose(feed["x"], (PIXELS[None].transpose(axes) / 255 - 0.25) / 0.5, atol=1e-6)


def test_a_processor_sets_the_rate_and_makes_the_features(transformers, tmp_path):
    (extractor := transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000)).save_pretrained(tmp_path)
    data = Data(save(tmp_path / "a.wav", 16000, tone(16000) / 4), processor=tmp_path, state="none")
    [feed] = read_samples(data, taking("float[N,T] x, int64[N,T] attention_mask"))
    [expected] = extractor(tone(8000), sampling_rate=8000).input_values
    np.testing.assert_allclose(feed["x"][0, 50:-50], expected[50:-50], atol=5e-3)
    assert feed["attention_mask"].sum() == 8000


@pytest.mark.parametrize(
    ("auto", "file"), [("AutoImageProcessor", "a.png"), ("AutoFeatureExtractor", "a.wav")]
)
def test_a_processor_s_own_code_is_never_run(auto, file, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: pass")
    kinds = {"image_processor_type": "Own", "feature_extractor_type": "Own"}
    (tmp_path / file).touch()
    data = Data(tmp_path / file, processor=configured(tmp_path, auto_map={auto: "own.Own"}, **kinds))
    with pytest.raises(graphq.GraphqError, match="code of its own"):
        read_samples(data, taking("float[N,T] x"))
    assert not (tmp_path / "ran").exists()
