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


def test_reproduce_can_be_stopped_resumed_and_asked_what_it_has(tmp_path, capsys, monkeypatch):
    short, solve_grid, started = replace(wl.paper_problem(), training=wl.SGD(0.3, 100, 20)), wl.solve_grid, []

    def stopped_in_the_second_run(*arguments, seed, **settings):
        started.append(seed)
        if len(started) == 2:
            raise KeyboardInterrupt
        return solve_grid(*arguments, seed=seed, **settings)

    def reproduce(*options):
        settings = ["--preset", "paper", "--members", "200", "--proxies", "2", "--mesh", "0.03"]
        return main(["reproduce", *settings, "--plot", "one.svg", *options]), capsys.readouterr().out

    monkeypatch.setattr(wl, "paper_problem", lambda: short)
    monkeypatch.setattr(wl, "solve_grid", stopped_in_the_second_run)
    assert "0 of 200 networks, 0 of 2 grids" in reproduce("--minutes", "0")[1]
    assert reproduce()[0] == 130
    assert "200 of 200 networks, 1 of 2 grids" in reproduce("--minutes", "0")[1]
    status, report = reproduce()
    assert (status, started) == (0, [0, 1, 1])
    rows = report.splitlines()[1:5]
    assert [row.split()[0] for row in rows] == ["ensemble", "grid,", "particles,", "particles,"]
    assert all(float(row.split()[-3].rstrip("%")) < 40 for row in rows)
    assert "grid, 2 runs" in (tmp_path / "one.svg").read_text()
    assert "leaves out the 200 networks" in report
