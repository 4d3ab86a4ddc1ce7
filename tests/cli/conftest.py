import io
import os
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from widelimit.cli import main


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command in this process, and returns its status and what it printed."""
    cache = str(tmp_path_factory.mktemp("cache"))

    def command(*words):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=cache), redirect_stdout(out), redirect_stderr(err):
            status = main([str(word) for word in words])
        out.seek(0)
        return SimpleNamespace(status=status, out=out.read(), err=err.getvalue())

    import jax  # noqa: F401  Imported later, JAX would take the command's cache for all other tests.

    return command


@pytest.fixture(scope="session")
def houses(run, tmp_path_factory):
    """The example table, a model of it, and what `fit` printed."""
    folder = tmp_path_factory.mktemp("private")
    run("example", folder)
    train, model, figure = folder / "houses.csv", folder / "houses.model", folder / "fit.png"
    fitted = run("fit", train, "--target", "price", "--output", model, "--plot", figure, "--width", 16)
    assert fitted.status == 0, fitted.err
    return SimpleNamespace(
        train=train, new=folder / "new-houses.csv", model=model, figure=figure, report=fitted.out
    )


@pytest.fixture
def write(tmp_path):
    def file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


@pytest.fixture(scope="session")
def loans(run, tmp_path_factory):
    """A table whose target has three classes, later rows like it, a model, and what `fit` printed."""
    folder, rng = tmp_path_factory.mktemp("loans"), np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=900).round(3), "job": rng.choice(["yes", "no"], 900)})
    risk = 2 * table["debt"] + (table["job"] == "no") + 0.5 * rng.logistic(size=900)
    table["fate"] = pd.cut(risk, [-np.inf, 0, 2, np.inf], labels=["repaid", "late, once", "=lost"])
    train, later, model = folder / "loans.csv", folder / "later.csv", folder / "loans.model"
    table[:300].to_csv(train, index=False)
    table[300:].to_csv(later, index=False)
    fitted = run(
        "fit", train, "--target", "fate", "--output", model, "--plot", folder / "fit.svg", "--width", 16
    )
    assert fitted.status == 0, fitted.err
    return SimpleNamespace(train=train, later=later, model=model, report=fitted.out)
