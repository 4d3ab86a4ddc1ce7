"""The one seam through which independent jobs reach cores or a cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

# We cannot ask a foreign executor for its size, so keep enough jobs queued for a large cluster.
_QUEUED_ON_CLUSTER = 256
_QUEUED_BYTES = 2**30  # Each job carries its own copy of the table.
# Python runs one thread at a time. With more of it than this in a job, threads mostly wait for each other.
_MOST_PYTHON_SHARE = 0.25

# A lambda unpickled anew for every job would be a new function to JAX, and compile every time.
_unpickle_once = lru_cache(maxsize=4)(pickle.loads)


def _call_pickled(function: bytes, job: Any) -> Any:
    return _unpickle_once(function)(job)


def worker_count(n_jobs: int | None = None) -> int:
    """The threads that `n_jobs` asks for: `None` or −1 is one for each usable core, −2 all but one, ..."""
    from joblib import cpu_count  # It knows containers' quotas, but is slow to import.

    if n_jobs is None:
        return int(cpu_count())
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of threads, or -1 or None for all cores; got {n_jobs!r}.")
    return int(n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs))


def is_open(executor: Executor) -> bool:
    """Whether it still takes jobs. Executors have no common way to say so, nor a common error."""
    try:
        executor.submit(int).cancel()
    except Exception:
        return False
    return True


def ordered_map(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    executor: Executor | None = None,
    *,
    n_jobs: int | None = None,
    python_share: float = 0.0,
) -> Generator[Result, None, None]:
    """Yield `function(job)` in order, from `executor` or else from `worker_count(n_jobs)` threads.

    Unlike `Executor.map`, it queues a bounded number of jobs, so memory does not grow with their count.

    `python_share` is the expected share of a job's time that goes to set-up in Python. Jobs that are too
    quick for threads by that measure run on the calling thread, unless there is an `executor`.
    """
    if executor is None and (python_share > _MOST_PYTHON_SHARE or worker_count(n_jobs) == 1):
        yield from map(function, jobs)
        return
    cores = worker_count(n_jobs)
    limit = 2 * cores if executor is None else _QUEUED_ON_CLUSTER
    if executor is not None and not isinstance(executor, ThreadPoolExecutor):
        import cloudpickle

        pickled = cloudpickle.dumps(function)
        function = partial(_call_pickled, pickled)
        limit = max(2 * cores, min(limit, _QUEUED_BYTES // len(pickled)))
    queued: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cores) if executor is None else nullcontext(executor) as pool:
        try:
            for job in jobs:
                queued.append(pool.submit(function, job))
                if len(queued) >= limit:
                    yield queued.popleft().result()
            while queued:
                yield queued.popleft().result()
        finally:
            for future in queued:
                future.cancel()
