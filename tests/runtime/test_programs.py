"""The cache of compiled programs. A function defined anew is as unknown to JAX as in a new process."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from widelimit.runtime import compilation, programs
from widelimit.runtime.compilation import compiled, precision

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or jax.default_backend() != "cpu", reason="XDG_CACHE_HOME places a CPU's cache"
)
X = np.arange(3, dtype=np.float32)


@pytest.fixture
def configure():
    before = {}

    def update(name, value):
        before.setdefault(name, jax.config.values[name])
        jax.config.update(name, value)

    yield update
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, configure):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    configure("jax_compilation_cache_dir", None)
    configure("jax_enable_compilation_cache", True)
    return tmp_path / "widelimit" / "compiled"


@pytest.fixture
def compilations(monkeypatch):
    seen, original = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self: seen.append(1) or original(self))
    return seen


def times(factor, x=X):
    return compiled()(lambda x: factor * x)(x).tolist()


def test_a_stored_programs_results_can_enter_a_loop(compilations):
    for _ in range(2):
        doubled = compiled()(lambda x: 2 * x)(X)
    assert len(compilations) == 1
    assert jax.typeof(doubled) == jax.typeof(X)
    assert jax.lax.fori_loop(0, 2, lambda _, x: jnp.cumsum(x), doubled).tolist() == [0, 2, 8]


def test_a_stored_program_is_not_compiled_again_and_no_setting_changes(compilations):
    settings = dict(jax.config.values)
    assert times(2) == times(2) == [0, 2, 4]
    assert len(compilations) == 1
    assert settings.items() <= jax.config.values.items()


def test_a_changed_constant_is_noticed_down_to_one_bit_of_a_large_array():
    factors = np.ones(50_000, np.float32)
    assert times(factors, np.float32(1))[25_000] == 1
    factors = factors.copy()
    factors[25_000] = np.nextafter(np.float32(1), np.float32(2))
    assert times(factors, np.float32(1))[25_000] > 1
    assert times(1.0)[1] < times(float(factors[25_000]))[1]


def test_programs_that_differ_only_in_the_argument_they_read_stay_apart():
    assert compiled()(lambda a, b: 2 * a)(X, -X)[1] == 2
    assert compiled()(lambda a, b: 2 * b)(X, -X)[1] == -2


def test_a_changed_derivative_rule_or_callback_is_noticed():
    def slope(claimed):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda tangent, *_: claimed * tangent)
        return compiled()(jax.grad(function))(1.0)

    def called_back(function):
        return compiled()(lambda x: jax.pure_callback(function, x, x))(X)[2]

    assert (slope(2.0), slope(3.0)) == (2, 3)
    assert (called_back(np.negative), called_back(np.square)) == (-2, 4)


def test_static_arguments_keywords_and_precisions_each_get_their_program():
    @compiled("power")
    def raised(x, power, shift=0.0):
        return {"value": jnp.prod(jnp.stack([x] * power)) + shift}

    assert [raised(3.0, 2), raised(3.0, power=3), raised(3.0, 2, shift=1.0)] == [
        {"value": value} for value in (9, 27, 10)
    ]
    with precision(np.float64):
        assert float(raised(0.1, 2)["value"]) == 0.1 * 0.1


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr("jax.__version__", "0.0"),
        lambda patch: patch.setattr("jaxlib.__version__", "0.0"),
        lambda patch: patch.setattr(programs, "_processor", lambda: ["another"]),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false"),
        lambda patch: patch.setitem(compilation._COMPILER_OPTIONS, "xla_cpu_prefer_vector_width", 256),
    ],
    ids=["jax", "jaxlib", "processor", "flags", "options"],
)
def test_another_compiler_or_processor_compiles_anew(change, monkeypatch, compilations):
    times(2)
    change(monkeypatch)
    times(2)
    assert len(compilations) == 2


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped", "swapped"])
def test_a_damaged_entry_is_replaced_in_silence(damage, folder, compilations, capfd):
    times(3)
    [other] = folder.iterdir()
    times(2)
    [entry] = set(folder.iterdir()) - {other}
    flipped = bytearray(entry.read_bytes())
    flipped[len(flipped) // 2] ^= 1
    cut = entry.read_bytes()[:100]
    entry.write_bytes({"emptied": b"", "cut": cut, "flipped": flipped, "swapped": other.read_bytes()}[damage])
    assert times(2) == times(2) == [0, 2, 4]
    assert len(compilations) == 3 and not capfd.readouterr().err


def test_the_entries_unused_for_longest_give_way(folder, monkeypatch, compilations):
    times(2)
    [used] = folder.iterdir()
    monkeypatch.setattr(programs, "MOST_BYTES", room := 10 * used.stat().st_size)
    os.utime(used, (0, 0))
    for age in (1, 2):
        (folder / str(age)).write_bytes(bytes(room // 2))
        os.utime(folder / str(age), (100 - age, 100 - age))
    times(2), times(3), times(2), times(3)
    assert len(compilations) == 2
    assert (folder / "1").exists() and not (folder / "2").exists()


@pytest.mark.parametrize("fault", ["shared", "foreign", "link", "file"])
def test_a_folder_that_others_could_write_to_is_neither_read_nor_written(
    fault, folder, monkeypatch, compilations
):
    times(2)
    assert folder.stat().st_mode & 0o777 == 0o700
    if fault == "shared":
        folder.chmod(0o770)
    elif fault == "foreign":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        moved = folder.rename(folder.with_name("moved"))
        folder.symlink_to(moved) if fault == "link" else folder.touch()
    assert (times(2), times(3)) == ([0, 2, 4], [0, 3, 6])
    assert len(compilations) == 3 and len(list(folder.parent.glob("*/*"))) == 1 + (fault == "link")


def test_no_home_folder_means_no_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert times(2) == [0, 2, 4] and not list(tmp_path.iterdir())


def test_a_full_disk_costs_only_time(monkeypatch, folder):
    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert times(2) == [0, 2, 4] and not list(folder.iterdir())


def test_threads_that_need_one_program_compile_it_once(compilations):
    with ThreadPoolExecutor(4) as pool:
        assert [result[2] for result in pool.map(compiled()(lambda x: 5 * x), [X] * 4)] == [10] * 4
    assert len(compilations) == 1


def test_a_program_is_freed_with_its_trace():
    before = set(compilation._slots)
    (function := compiled()(lambda x: 7 * x))(X)
    [slot] = [weakref.ref(slot) for trace, slot in compilation._slots.items() if trace not in before]
    del function
    jax.clear_caches()  # From 0.12 on, JAX itself holds the trace of a function with compiler options.
    gc.collect()
    assert slot() is None


def test_processes_share_a_cache_at_once_and_the_user_s_own_settings_win(folder, tmp_path):
    code = """
import jax, numpy as np
from widelimit.runtime.compilation import compiled
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: "backend_compile" in event and print("compiled")
)
print(compiled()(lambda x: jax.numpy.linalg.inv(x))(np.eye(1) / 4))
"""

    def start(**settings):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, "-c", code], env=clean | settings, text=True, **streams)

    def printed(*processes):
        return [process.communicate(timeout=120)[0].split() for process in processes]

    assert [words[-1] for words in printed(start(), start())] == ["[[4.]]"] * 2
    own = tmp_path / "own"
    assert printed(
        start(),
        start(JAX_ENABLE_COMPILATION_CACHE="false"),
        start(JAX_COMPILATION_CACHE_DIR=str(own), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0"),
    ) == [["[[4.]]"], ["compiled", "[[4.]]"], ["compiled", "[[4.]]"]]
    assert any(own.iterdir()) and len(list(folder.iterdir())) == 1


def test_a_random_key_is_a_constant_too():
    def drawn(key):
        return compiled()(lambda x: x * jax.random.normal(key))(X)

    for key in map(jax.random.key, (0, 1)):
        np.testing.assert_allclose(drawn(key), X * jax.random.normal(key), rtol=1e-6)


def test_a_folder_that_inherits_its_group_is_still_private(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o2700)
    times(3.0)
    assert any(folder.iterdir())
