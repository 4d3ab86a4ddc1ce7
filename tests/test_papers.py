"""Every call and test that the tables of the papers name exists."""

import inspect
import re
from pathlib import Path

import pytest

import widelimit as wl
from widelimit.equilibrium.certificate import Certificate
from widelimit.equilibrium.descent import Descent
from widelimit.equilibrium.frozen import FrozenFlow

TESTS = Path(__file__).parent
RESULTS = {result.__name__: result for result in (Certificate, Descent, FrozenFlow)}
LINES = (TESTS.parent / "docs" / "papers.md").read_text("utf-8").splitlines()
CELLS = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in LINES if line[:2] == "| "]
ROWS = [cells for cells in CELLS if cells[0] != "Statement" and not cells[0].startswith("**")]


@pytest.fixture(scope="module")
def test_names():
    sources = "".join(path.read_text("utf-8") for path in TESTS.rglob("test_*.py"))
    return set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE))


def exists(call):
    name, attribute, argument = re.fullmatch(r"(\w+)(?:\.(\w+))?(?:\((\w+)=\))?", call).groups()
    found = RESULTS.get(name) or getattr(wl, name, None)
    if attribute and attribute not in getattr(found, "__dataclass_fields__", ()):
        found = getattr(found, attribute, None)
    return found is not None and (not argument or argument in inspect.signature(found).parameters)


def test_each_statement_has_a_real_call_and_test_or_a_reason(test_names):
    assert len(ROWS) > 50
    assert not any(map(exists, ["gibs", "Gibbs.feld", "gibbs(feld=)"]))
    for statement, call_cell, test_cell in ROWS:
        calls, tests = (re.findall(r"`(.+?)`", cell) for cell in (call_cell, test_cell))
        assert (calls and tests) or (call_cell == "–" and test_cell), statement
        assert [call for call in calls if not exists(call)] == [], statement
        assert set(tests) <= test_names, statement
