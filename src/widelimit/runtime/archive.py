"""Our one file format: a zip of NumPy arrays and a JSON header, with no pickle in it."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from widelimit.runtime.arrays import Arrays
from widelimit.runtime.files import atomic_write
from widelimit.runtime.memory import require_memory

_HEADER = "header.json"


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Arrays,
    *,
    private: bool = False,
) -> None:
    """Write `header` and `arrays` atomically, marked as a file of this `kind` and format `version`."""
    marked = {"format": f"widelimit {kind}", "version": version, **header}
    with atomic_write(path, private=private) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(marked, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str], kind: str, newest: int) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays; raise `ValueError` for a damaged, foreign or newer file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(entry.file_size for entry in archive.infolist())
                require_memory(unpacked, f"Opening {path}", "use a machine with more memory")
                header = json.loads(archive.read(_HEADER))
                ours = header["format"] == f"widelimit {kind}"
                if ours and header["version"] <= newest and archive.testzip() is None:
                    names = [name for name in archive.namelist() if name.endswith(".npy")]
                    return header, {n[:-4]: np.load(archive.open(n), allow_pickle=False) for n in names}
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is not a widelimit {kind} file.") from error
    if not ours:
        raise ValueError(f"{path} is not a widelimit {kind} file.")
    if header["version"] > newest:
        raise ValueError(
            f"{path} has format version {header['version']}, and this widelimit reads up to {newest}; "
            "upgrade widelimit."
        )
    raise ValueError(f"{path} is damaged: its checksums do not match.")
