from dataclasses import replace

import numpy as np
import pytest

import widelimit as wl
from widelimit.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_demo_prints_the_law_beside_an_ensemble(tmp_path, capsys):
    assert main(["demo", "--members", "2"]) == 0
    lines = capsys.readouterr().out.splitlines()
    table = np.array([line.replace("%", "").split() for line in lines[4:29]], dtype=float)
    problem = wl.paper_problem()
    np.testing.assert_allclose(table[:, 2], 2000 * wl.solve(problem, table[:, 0]).variance, rtol=0.01)
    np.testing.assert_allclose(table[:, 2], table[:, 3] + table[:, 4], atol=2e-5)
    assert table.shape == (25, 9)
    assert "Training 2 networks took" in lines[-2]
    assert (tmp_path / "widelimit-demo.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_compares_all_three_estimators(tmp_path, capsys, monkeypatch):
    short = replace(wl.paper_problem(), training=wl.SGD(0.3, 100, 20))
    monkeypatch.setattr(wl, "paper_problem", lambda: short)
    assert (
        main(["reproduce", "--members", "200", "--proxies", "2", "--mesh", "0.03", "--plot", "one.svg"]) == 0
    )
    rows = capsys.readouterr().out.splitlines()[1:5]
    assert [row.split()[0] for row in rows] == ["ensemble", "grid,", "particles,", "particles,"]
    assert all(float(row.split()[-3].rstrip("%")) < 40 for row in rows)
    assert "grid, 2 runs" in (tmp_path / "one.svg").read_text()
