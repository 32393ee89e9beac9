"""graphq as a user gets it: installed into a new environment, away from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphq.cli import main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DIGITS = ROOT / "examples/digits"


def run(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-4000:]
    return done.stdout + done.stderr


def install(folder, *requirements):
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv/bin"
    run(programs / "pip", "install", "--quiet", "--no-compile", *requirements, cwd=folder)
    return programs


def quantize_digits(programs, folder, *options, status=0):
    command = [programs / "graphq", "quantize", DIGITS / "model.onnx", "--data", DIGITS / "samples.npz"]
    return run(*command, "-o", "small.onnx", *options, cwd=folder, status=status)


def assert_shrunk(folder):
    assert (folder / "small.onnx").stat().st_size < 0.4 * (DIGITS / "model.onnx").stat().st_size


@pytest.fixture
def clone(tmp_path):
    """The committed files only, so that one which was never added is missed."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a git checkout")
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    return tmp_path / "clone"


@pytest.mark.slow
def test_the_wheel_is_complete_and_runs_on_the_oldest_dependencies(clone, tmp_path):
    sources = run("git", "ls-files", "graphq", "passes", cwd=clone).split()
    expected = {f"graphq/{name.removeprefix('graphq/')}" for name in sources} - {"graphq/passes"}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected

    shutil.rmtree(clone)
    wanted = PROJECT["dependencies"]
    oldest = [x.replace(">=", "==") for x in wanted] if sys.version_info[:2] == (3, 11) else wanted
    quantize_digits(install(tmp_path, wheel, *oldest), tmp_path, "--report", "report.html")
    assert_shrunk(tmp_path)
    assert "/conv2/Conv" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_git_url_installs_without_the_extras(clone, tmp_path):
    programs = install(tmp_path, f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    quantize_digits(programs, tmp_path)
    assert_shrunk(tmp_path)

    quantize_digits(programs, tmp_path, "--report", "report.html")
    use_testing = "from graphq.testing import check_rule; check_rule(None)"
    message = run(programs / "python", "-c", use_testing, cwd=tmp_path, status=1)
    run(*shlex.split(message.rpartition("get the 'testing' extra with: ")[2]), cwd=tmp_path)
    run(programs / "python", "-c", "from graphq.testing import check_rule", cwd=tmp_path)


def test_help_loads_no_heavy_library(tmp_path):
    script = """
import sys
from graphq.cli import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
print(*sys.modules, sep="\\n")
"""
    loaded = set(run(sys.executable, "-c", script, cwd=tmp_path).splitlines())
    assert "graphq.cli" in loaded
    assert not loaded & {"numpy", "networkx", "onnx", "onnxruntime", "matplotlib", "google.protobuf"}


def test_no_numpy_warning_reaches_the_output(tmp_path):
    script = "import numpy as np\ndef rows(): return np.minimum(np.ones((1, 1, 8, 8)) / 0, 1)"
    (tmp_path / "data.py").write_text(script)
    command = ["calibrate", str(DIGITS / "model.onnx"), "--data", f"{tmp_path / 'data.py'}:rows"]
    result = CliRunner().invoke(main, [*command, "-o", str(tmp_path / "stats")])
    assert result.exit_code == 0 and "divide by zero" not in result.output
