import io
import os
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest

from widelimit.cli import main
from widelimit.cli.reading.settings import Settings
from widelimit.cli.training import Roles, read_training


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
    folder = tmp_path_factory.mktemp("houses")
    run("example", folder)
    train, model, figure = folder / "houses.csv", folder / "houses.model", folder / "fit.png"
    fitted = run("fit", train, "--target", "price", "--output", model, "--plot", figure)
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


@pytest.fixture
def read(write):
    """Reads text, bytes or a path as a training table with the target y."""

    def training(content, target="y", roles=None, **settings):
        path = content if hasattr(content, "open") else write(content)
        return read_training(path, Roles(target, **(roles or {})), Settings(**settings))

    return training
