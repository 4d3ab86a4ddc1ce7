"""What shows only in a process of its own."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from widelimit.cli.cache import use_compilation_cache

COMMAND = [sys.executable, "-m", "widelimit"]


def test_help_imports_nothing_heavy():
    code = "import sys; from widelimit.cli import main; main(['fit', '--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--target" in printed
    assert not {"numpy", "pandas", "jax", "pyarrow", "matplotlib", "rich"} & set(printed.split())


def test_pipes_in_an_ascii_locale(houses, tmp_path):
    rows = "note,sold,district,area,age,garden\n" + "é,2023-06-01,Riverside,85,20,yes\n" * 5000
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "LC_ALL": "C", "PYTHONUTF8": "0"}
    environment.pop("PYTHONUNBUFFERED", None)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "predict", houses.model, "-"], env=environment, **pipes) as process:
        process.stdin.write(rows.encode())
        process.stdin.close()
        process.stdout.readline()
        assert process.stdout.readline().decode().startswith("é,2023")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_appending_to_the_input_is_refused(houses, write, tmp_path):
    rows = write(houses.new.read_text())
    with rows.open("a") as output:
        done = subprocess.run(
            [*COMMAND, "predict", houses.model, rows],
            stdout=output,
            stderr=subprocess.PIPE,
            env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)},
        )
    assert b"is the input file" in done.stderr and rows.read_text() == houses.new.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME places the cache")
def test_the_cache_is_private_or_unused(tmp_path):
    def chosen():
        with mock.patch.dict(os.environ, {"XDG_CACHE_HOME": str(tmp_path)}, clear=True):
            use_compilation_cache()
            return os.environ.get("JAX_COMPILATION_CACHE_DIR")

    folder = tmp_path / "widelimit" / "compiled"
    assert chosen() == str(folder) and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert chosen() is None
    folder.rmdir()
    folder.write_text("")
    assert chosen() is None
