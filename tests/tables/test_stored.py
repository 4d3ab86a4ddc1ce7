"""The stored form of the columns, and what 0.1 stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from widelimit.tables import stored
from widelimit.tables.settings import Settings

SAMPLES = Path(__file__).parent / "schema-1"
RECORDED = json.loads((SAMPLES / "recorded.json").read_text())


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


def test_column_schema_1_gives_the_inputs_that_it_did():
    schema, file = stored.from_version_1(RECORDED["metadata"])
    schema = stored.schema_from_json(through_json(stored.schema_to_json(schema)))
    with file.open_rows(SAMPLES / "new.csv", schema, Settings()) as table:
        frame = next(table.batches)
    values = schema.values(frame)
    np.testing.assert_allclose(schema.encode(values), RECORDED["inputs"], rtol=1e-15, atol=0)
    assert schema.unknown(values).tolist() == RECORDED["unknown"]
    raw = pd.read_csv(SAMPLES / "new.csv", keep_default_na=False)
    np.testing.assert_array_equal(schema.values(raw), values)
    assert (file.targets(frame).tolist(), file.weights(frame).tolist()) == (raw.y.tolist(), raw.n.tolist())
    assert file.lines(np.array([0, 29])).tolist() == [2, 31]


def test_what_is_stored_comes_back(read):
    data = read(SAMPLES / "train.csv", roles={"weight": "n", "ignore": ("gene",)}, missing=("age=0",))
    assert stored.schema_from_json(through_json(stored.schema_to_json(data.schema))) == data.schema
    assert stored.file_from_json(through_json(stored.file_to_json(data.file))) == data.file


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.update(schema_version=4), "The model file .* newer format"),
        (lambda it: it.pop("names"), "The model file is damaged"),
        (lambda it: it["inputs"][0].update(kind="colour"), "damaged"),
        (lambda it: it["inputs"][0].update(median=float("nan")), "damaged"),
        (lambda it: it["inputs"][0].update(own_levels=3), "damaged"),
    ],
)
def test_damage_is_named(change, message):
    written = through_json(stored.schema_to_json(stored.from_version_1(RECORDED["metadata"])[0]))
    change(written)
    with pytest.raises(ValueError, match=message):
        stored.schema_from_json(written)
