"""Whatever happens during a write, an earlier output stays whole."""

import errno
import itertools
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphq
from graphq.files import replacing, write_bytes
from graphq.formats.onnx import storage
from graphq.runtime import open_session
from graphq.runtime.samples import read_samples
from tests.formats.onnx.weighted import adding, save_external, weights_of

resource = pytest.importorskip("resource", reason="these faults are made with POSIX calls")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(params=["one file", "external data"])
def rewrite(request, tmp_path, monkeypatch):
    """Writes over the input a model whose weights lie at other offsets: 2, 3 in place of 1, 2, 3."""
    if request.param == "external data":
        monkeypatch.setattr(storage, "_MAX_INLINE_WEIGHT_BYTES", 0)

    def prepare():
        for file in tmp_path.iterdir():
            file.unlink()
        path = save_external(adding(1, 2, 3), tmp_path / "model.onnx")
        model = graphq.load(path)
        [node], first = model.graph.nodes, model.values()["w0"]
        model.graph.set_inputs(node, [value for value in node.inputs if value is not first])
        model.graph.remove(first)
        return path, lambda: graphq.save(model, path)

    return prepare


def around_each_step(patch, action):
    """Call `action` before and after everything that changes what is on disk."""

    def watched(real):
        def step(*args):
            action()
            real(*args)
            action()

        return step

    patch.setattr(os, "fsync", watched(os.fsync))
    patch.setattr(Path, "replace", watched(Path.replace))


def test_the_model_on_disk_is_whole_at_every_instant(rewrite, monkeypatch):
    """What a kill at any of these instants would leave."""
    path, save = rewrite()
    seen = []
    around_each_step(monkeypatch, lambda: seen.append(weights_of(onnx.load(path))))
    save()
    assert [weights for weights, _ in itertools.groupby(seen)] == [[1, 2, 3], [2, 3]]
    assert contents(path.parent).keys() == {"model.onnx", "model.onnx.data"}


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_fault_at_any_step_leaves_the_earlier_files_or_the_new_model(fault, rewrite, monkeypatch):
    for failing in itertools.count():
        path, save = rewrite()
        before, steps = contents(path.parent), itertools.count(-failing)

        def fail(steps=steps):
            if next(steps) == 0:
                raise fault

        with monkeypatch.context() as patch:
            around_each_step(patch, fail)
            try:
                save()
                break
            except (KeyboardInterrupt, graphq.GraphqError):
                assert contents(path.parent) == before or weights_of(onnx.load(path)) == [2, 3]
    assert failing >= 4


@contextmanager
def running_out_of_disk(message):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(graphq.GraphqError, match=f"^cannot write .*{message}.*: File too large"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_disk_that_fills_up(rewrite):
    path, save = rewrite()
    before = contents(path.parent)
    with running_out_of_disk("model.onnx"):
        save()
    assert contents(path.parent) == before


def test_a_temporary_folder_that_fills_up(monkeypatch):
    monkeypatch.setattr("graphq.runtime.onnxruntime._MAX_BYTES_PASSED_IN_MEMORY", 0)
    model = graphq.load(adding(1, 2))
    with running_out_of_disk("TMPDIR"):
        open_session(model)
    with running_out_of_disk("TMPDIR"):
        read_samples(iter([np.ones((20_000, 1))]), model)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", f"import os; from graphq.files import *\n{code}"], **options)


def test_a_kill(tmp_path):
    (tmp_path / "out").write_text("earlier")
    code = "with replacing('out') as file: file.write(bytes(100_000)); os.kill(os.getpid(), 9)"
    assert python(code, cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "out").read_text() == "earlier"


def test_permissions_and_links_are_kept(tmp_path):
    (target := tmp_path / ("long" * 60)).write_text("earlier")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    write_bytes(link, b"new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (
        True,
        "new",
        0o640,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(KeyboardInterrupt), replacing(pipe) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with ThreadPoolExecutor() as threads:
        received = threads.submit(pipe.read_bytes)
        write_bytes(pipe, b"whole")
    assert received.result() == b"whole"
    assert pipe.is_fifo()


def test_standard_output_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier ")
    with log.open("a") as output:
        python("write_bytes('/dev/stdout', b'new')", stdout=output, check=True)
    assert log.read_text() == "earlier new"


@pytest.mark.parametrize(("name", "cause"), [(".", "it is a folder"), ("no/out", "there is no folder")])
def test_an_impossible_output(name, cause, tmp_path):
    with pytest.raises(graphq.GraphqError, match=cause):
        write_bytes(tmp_path / name, b"")
