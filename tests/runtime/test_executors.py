import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import cpu_count

from widelimit.runtime.executors import ordered_map, worker_count
from widelimit.runtime.progress import progress_bar


def test_one_job_at_a_time_stays_on_the_calling_thread():
    assert set(ordered_map(lambda _: threading.get_ident(), range(9), n_jobs=1)) == {threading.get_ident()}


def test_jobs_too_quick_for_threads_stay_on_the_calling_thread_unless_an_executor_is_given():
    def threads(executor):
        return set(ordered_map(lambda _: threading.get_ident(), range(9), executor, n_jobs=2, python_share=1))

    assert threads(None) == {threading.get_ident()}
    with ThreadPoolExecutor(1) as executor:
        assert threading.get_ident() not in threads(executor)


def test_n_jobs_threads_run_side_by_side_and_results_keep_their_order():
    meeting = threading.Barrier(3, timeout=30)

    def job(index):
        meeting.wait()
        return index, threading.get_ident()

    indices, threads = zip(*ordered_map(job, range(12), n_jobs=3), strict=True)
    assert indices == tuple(range(12))
    assert len(set(threads)) == 3


def test_negative_n_jobs_count_back_from_the_cores():
    assert worker_count(None) == worker_count(-1) == cpu_count()
    assert worker_count(-2) == max(1, cpu_count() - 1)
    for bad in (0, 1.5, "2", True):
        with pytest.raises(ValueError, match="n_jobs"):
            worker_count(bad)


def test_the_time_left_follows_the_mean_speed_however_slow(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr("rich.console.monotonic", lambda: now)
    with progress_bar("Training", 14, show=True, done=4) as advance:
        now = 600.0
        advance(1)
    assert "1:30:00" in capsys.readouterr().err


def test_a_log_is_told_the_expected_time_at_the_start(capsys):
    with progress_bar("Training [a]", 10, show=True, done=4, expected_seconds=90) as advance:
        assert "Training [a]: about 0:01:30 left" in capsys.readouterr().err
        advance(6)
    assert "10/10" in capsys.readouterr().err
