"""The manual's code runs, and its reference is complete."""

import os
import re
import runpy
from pathlib import Path

import pytest

import widelimit as wl

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, capsys):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    if "from_pretrained" in page.read_text("utf-8") and not os.environ.get("WIDELIMIT_TEST_DOWNLOADS"):
        pytest.skip("It downloads a model; set WIDELIMIT_TEST_DOWNLOADS=1.")
    monkeypatch.chdir(tmp_path)
    exec(
        compile("".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec"), {"__name__": "__main__"}
    )
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed or list(tmp_path.glob("*.png"))
    assert not re.search(r"\bnan\b", printed)


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: widelimit\.[\w.]*?(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE
    )
    assert set(wl.__all__) <= set(listed)
    assert all(getattr(wl, name).__doc__ for name in wl.__all__)
