"""The manual's examples run as printed.

A page's ```python blocks and the `graphq` and `hf` lines of its ```sh blocks become one script, which
keeps the page's line numbers. CONTRIBUTING.md lists the comments that a page may use.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from benchmarks.measure import SHARED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

BLOCK = re.compile(
    r"^(?:<!-- file: (?P<file>\S+) -->\n+)? *```(?P<kind>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S
)
COMMAND = re.compile(r"^(?:\./run )?((?:graphq|hf) (?:.*\\\n)*.*)", re.M)
NEEDS = re.compile(r"<!-- needs: (.+?) -->")
SAMPLES = re.compile(r"<!-- samples: (\S+) = (\S+) -->")

PRELUDE = """
import subprocess as _subprocess, sys as _sys
from pathlib import Path as _Path

def _run(command, status):
    found = _subprocess.call(command, shell=True)
    assert found == status, f"exit status {found}: {command}"

exec(compile(_Path(_sys.argv[1]).read_text("utf-8"), _sys.argv.pop(), "exec"))
"""


def statements(text):
    """Each piece of Python to run, with the index of its line in the page."""
    for block in BLOCK.finditer(text):
        line, code = text.count("\n", 0, block.start("code")), textwrap.dedent(block["code"])
        if block["file"]:
            yield line - 1, f"_Path({block['file']!r}).write_text({code!r}, 'utf-8')"
        if block["kind"] == "python":
            yield line, code
        elif block["kind"] == "sh":
            for command in COMMAND.finditer(code):
                status = re.search(r"# exits with (\d)", command[1])
                call = f"_run({command[1]!r}, {status[1] if status else 0})"
                yield line + code.count("\n", 0, command.start()), call


def script(text):
    lines = []
    for line, code in statements(text):
        lines += [""] * (line - len(lines)) + code.splitlines()
    return "\n".join(lines)


def runnable_parts():
    for page in PAGES:
        text = page.read_text("utf-8")
        light = NEEDS.split(text)[0]
        if script(light):
            yield pytest.param(script(light), [], [], id=page.name)
        if light != text:
            needs = [name.strip() for names in NEEDS.findall(text) for name in names.split(",")]
            whole = script(text), needs, SAMPLES.findall(text)
            yield pytest.param(*whole, id=f"{page.name}-whole", marks=pytest.mark.slow)


@pytest.mark.parametrize(("code", "needs", "samples"), list(runnable_parts()))
def test_the_examples_run(code, needs, samples, tmp_path):
    for name in needs:
        if not (shutil.which(name) or importlib.util.find_spec(name)):
            pytest.skip(f"{name} is not installed")
    for name, source in samples:
        if not (SHARED / source).exists():
            pytest.skip(f"{SHARED / source} is missing")
        (tmp_path / name).symlink_to(SHARED / source)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(code, "utf-8")
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE, "page.py"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
