from types import SimpleNamespace

import numpy as np
import pytest

from widelimit.tables.inference import fit_schema
from widelimit.tables.settings import Settings
from widelimit.tables.training import Roles, read_training


@pytest.fixture
def write(tmp_path):
    def file(content, name="table.csv"):
        if hasattr(content, "open"):
            return content
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


@pytest.fixture
def read(write):
    """Reads text, bytes or a path as `widelimit fit` does. The result's `later` reads rows to predict."""

    def training(content, target="y", roles=None, **settings):
        data = read_training(write(content), Roles(target, **(roles or {})), Settings(**settings))
        schema, values = fit_schema(data.frame, data.weights, data.target)

        def later(content, **settings):
            with data.file.open_rows(write(content, "new.csv"), schema, Settings(**settings)) as table:
                return np.concatenate([schema.values(frame) for frame in table.batches])

        return SimpleNamespace(
            **vars(data), schema=schema, values=values, left_out=schema.left_out, later=later
        )

    return training
