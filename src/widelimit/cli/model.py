"""Opening the files that go with a model: new rows, and the table that it was fitted to."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from widelimit.cli.output import tell
from widelimit.estimators.model_file.contents import ModelFile
from widelimit.estimators.training_rows import GivenRows, TrainingRows
from widelimit.tables.column import Column
from widelimit.tables.files.table import OpenTable
from widelimit.tables.schema import Schema
from widelimit.tables.settings import Settings
from widelimit.tables.training import Roles, TrainingData, TrainingFile, read_training


def source_of(file: ModelFile) -> TrainingFile:
    """How the training file was read; for a model that was fitted in Python, a file of just its columns."""
    schema = file.model.schema
    return file.source or TrainingFile("", schema.names, schema.named, Column(""), [], Roles(""))


@contextmanager
def open_rows(file: ModelFile, path: Path, settings: Settings) -> Iterator[OpenTable]:
    """Open a table that has the model's inputs, and afterwards say what of it was skipped."""
    if len(file.model.targets) > 1:
        raise ValueError("the model has several targets, and the commands take one; use widelimit.load.")
    with source_of(file).open_rows(path, file.model.schema, settings) as table:
        yield table
    tell(*table.notes)


def given_rows(data: TrainingData, schema: Schema | None = None) -> GivenRows:
    labels = data.file.target.kind == "category"
    return GivenRows.read(
        data.frame, data.target, data.weights, data.groups, data.times, labels=labels, schema=schema
    )


def _note_of_place(file: ModelFile) -> Path:
    """The training file's folder stays in the user's own cache, since a shared model must not tell it."""
    key = hashlib.sha256(repr((file.model.digest, source_of(file).name)).encode()).hexdigest()
    return platformdirs.user_cache_path("widelimit") / "training-files" / key


def remember_place(file: ModelFile, train: Path) -> None:
    if str(train) != "-" and train.is_file():
        with suppress(OSError, RuntimeError):  # There may be no home folder.
            note = _note_of_place(file)
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.write_bytes(os.fsencode(train.resolve()))


def read_rows_again(
    file: ModelFile, model: Path, train: Path | None
) -> tuple[TrainingRows | None, TrainingFile]:
    """The rows that have the model's digest, from `train` or from where they were; and their file."""
    source = source_of(file)
    usual = [model.resolve().parent / Path(source.name).name, Path.cwd() / Path(source.name).name]
    with suppress(OSError, RuntimeError):
        usual.append(Path(os.fsdecode(_note_of_place(file).read_bytes())))
    for place in [train] if train else filter(os.path.isfile, dict.fromkeys(usual)):
        try:
            data = read_training(place, source.roles, source.settings, source.target)
            return TrainingRows.again(file.model, given_rows(data, file.model.schema)), data.file
        except (OSError, ValueError) as error:
            if train:
                raise ValueError(f"{train} cannot stand for the training file. {error}") from None
    return None, source
