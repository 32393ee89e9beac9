"""The awkward models that lie beside the project, judged by the script that comes with them."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "shared/cases/check.py"


@pytest.mark.slow
@pytest.mark.skipif(not CHECK.exists(), reason="../shared/cases is not there")
def test_every_awkward_model_holds():
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        [sys.executable, CHECK], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
