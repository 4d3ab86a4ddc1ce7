"""The one seam through which independent jobs reach cores or a cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from joblib import cpu_count

Job = TypeVar("Job")
Result = TypeVar("Result")

# We cannot ask a foreign executor for its size, so keep enough jobs queued for a large cluster.
_QUEUED_ON_CLUSTER = 256


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], executor: Executor | None = None
) -> Generator[Result, None, None]:
    """Yield `function(job)` in order, from `executor` or else from one thread per core.

    Unlike `Executor.map`, it queues a bounded number of jobs, so memory does not grow with their count.
    """
    cores = cpu_count()
    limit = 2 * cores if executor is None else _QUEUED_ON_CLUSTER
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
