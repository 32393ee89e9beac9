import sys
import wave

import av
import numpy as np
import pytest

import graphq
from graphq import Data
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import assert_feeds, taking


def tone(rate, seconds=1):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def save(path, rate, *channels):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(np.stack(channels, axis=1) * 32768).astype("<i2").tobytes())
    return path


def test_a_recording_is_mixed_and_resampled(tmp_path):
    data = Data(save(tmp_path / "a.wav", 44100, 0.6 * tone(44100), 0.2 * tone(44100)), sample_rate=16000)
    [feed] = read_samples(data, taking("float[N,1,T] x"))
    assert feed["x"].shape == (1, 1, 16000)
    np.testing.assert_allclose(feed["x"][0, 0, 50:-50], 0.4 * tone(16000)[50:-50], atol=1e-3)


def test_padding_in_an_mp3_file_is_passed_over(tmp_path):
    with av.open(path := tmp_path / "a.mp3", "w") as file:
        stream = file.add_stream("mp3", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([0.5 * tone(16000)]), "flt", "mono")
        frame.sample_rate = 16000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    path.write_bytes(path.read_bytes() + bytes(3000))
    [feed] = read_samples(Data(path, sample_rate=16000), taking("float[1,T] x"))
    np.testing.assert_allclose(feed["x"][0, 500:14000], 0.5 * tone(16000)[500:14000], atol=0.05)


def test_a_fixed_length_cuts_long_recordings_and_pads_short_ones(tmp_path):
    ramp = np.arange(850, dtype=np.float32) / 1024
    save(tmp_path / "long.wav", 8000, ramp)
    save(tmp_path / "short.wav", 8000, ramp[:30])
    model = taking("float[1,100] x")
    model.source.metadata_props.add(key="sample_rate", value="8000")
    clips = [ramp[200:300], ramp[600:700], np.pad(ramp[:30], (0, 70))]
    assert_feeds(read_samples(Data(tmp_path, max_samples=4), model), [{"x": x[None]} for x in clips])


@pytest.mark.parametrize(
    ("inputs", "rate", "cause"),
    [
        ("float[N,T] x", None, "--sample-rate"),
        ("float[N,80,3000] x", 16000, "--processor"),
        ("float[N,T] x", 16000, "a.mp3: this is not a recording"),
    ],
)
def test_what_is_refused(inputs, rate, cause, tmp_path):
    (tmp_path / "a.mp3").write_text("no sound")
    with pytest.raises(graphq.GraphqError, match=cause):
        read_samples(Data(tmp_path, sample_rate=rate), taking(inputs))


def test_a_missing_extra_gives_a_command_that_needs_no_clone(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(graphq.GraphqError, match=r"'audio' extra with: .* -m pip install \"av"):
        read_samples(Data(save(tmp_path / "a.wav", 8000, tone(80)), sample_rate=8000), taking("float[N,T] x"))
