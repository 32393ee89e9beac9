"""The awkward models that lie beside the project, judged by the script that comes with them."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "shared/cases"


@pytest.mark.slow
@pytest.mark.skipif(not CASES.exists(), reason="../shared/cases is not there")
@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_an_awkward_model_holds(name):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    command = [sys.executable, CASES / "check.py", CASES / name]
    done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
