from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  It brings a second BLAS.
from threadpoolctl import threadpool_info, threadpool_limits

from widelimit.numerics.threads import single_blas_thread


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_threads():
    before = threadpool_info()
    with ThreadPoolExecutor(1) as passing:  # A thread that sets a limit may own the setting while it lives.
        passing.submit(threadpool_limits, 3, "blas").result()
    if blas_threads() != {3}:
        pytest.skip("this BLAS has no setting for the whole process")
    yield
    with ThreadPoolExecutor(1) as passing:
        passing.submit(threadpool_limits, before).result()


def test_blocks_that_overlap_give_the_users_setting_back():
    first, second = single_blas_thread(), single_blas_thread()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == blas_threads() == {3}


def test_an_error_gives_it_back_too():
    with pytest.raises(KeyboardInterrupt), single_blas_thread(), single_blas_thread():
        assert blas_threads() == {1}
        raise KeyboardInterrupt
    assert blas_threads() == {3}
