"""What shows only in a process of its own."""

import os
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "widelimit"]


def python(cache, code, *words, stdout=subprocess.PIPE):
    environment = {
        **os.environ,
        "XDG_CACHE_HOME": str(cache),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }
    command = [sys.executable, "-c", code, *words]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment)


def test_help_imports_nothing_heavy():
    code = "import sys; from widelimit.cli import main; main(['fit', '--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--target" in printed
    assert not {"numpy", "pandas", "jax", "pyarrow", "matplotlib", "rich"} & set(printed.split())


def test_predict_and_explain_import_nothing_that_only_training_needs(houses, loans, tmp_path):
    code = "import sys; from widelimit.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    for words in (("predict", houses.model, houses.new), ("explain", loans.model, loans.later)):
        printed = python(tmp_path, code, *words).stdout
        assert "prediction" in printed
        allowed = {"scipy"} if loans.model in words else set()  # Flip probabilities need it.
        assert {"jax", "sklearn", "scipy", "matplotlib", "optax", "joblib"} & set(printed.split()) <= allowed


@pytest.mark.parametrize(
    "losing",
    [
        "gc.callbacks.append(lambda *_: (gc.callbacks.clear(), signal.raise_signal(2))); gc.collect()",
        "with contextlib.suppress(BaseException): signal.raise_signal(2)",
    ],
    ids=["in a garbage-collection callback", "swallowed by a library"],
)
def test_ctrl_c_is_never_lost(houses, write, tmp_path, losing):
    code = f"""
import contextlib, gc, signal
from widelimit.cli import main, writing
signal.signal(signal.SIGINT, signal.default_int_handler)
def write_rows(*_):
    {losing}
writing.write_rows = write_rows
raise SystemExit(main())
"""
    output = write("old", "out.csv")
    done = python(tmp_path, code, "predict", houses.model, houses.new, "-o", output)
    assert (done.returncode, done.stderr, output.read_text()) == (130, "widelimit: interrupted.\n", "old")


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on file sizes stands in for a full disk")
def test_a_full_disk_names_the_file(houses, write, tmp_path):
    code = """
import resource
from widelimit.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
raise SystemExit(main())
"""
    output, predict = write("old", "out.csv"), ("predict", houses.model, houses.train)
    done = python(tmp_path, code, *predict, "-o", output)
    assert (done.returncode, output.read_text()) == (1, "old") and done.stderr.startswith(
        f"widelimit: {output}: "
    )
    with (tmp_path / "redirected.csv").open("w") as file:
        assert python(tmp_path, code, *predict, stdout=file).stderr.startswith("widelimit: standard output: ")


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
