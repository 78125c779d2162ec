"""Run batches of array operations on a thread pool. NumPy and FAISS release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from revue_core.common.logs import log_progress

# The Python code between array operations holds the GIL, so more threads would only contend.
MAX_THREADS = 4

# BLAS's thread limit is process-wide, and concurrent callers would restore it in the wrong order.
_thread_limit_lock = Lock()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], task_name: str = ""
) -> list[Result]:
    """Apply `function` to each item, in parallel, and return the results in order.

    The pool has as many threads as BLAS or OpenMP may use, and limits both libraries to one
    thread meanwhile. A nested or concurrent call runs sequentially.

    Args:
        function: Must be thread-safe.
        items: The argument of each call.
        task_name: If given, progress is logged under this name.
    """

    def collect_results(results: Iterator[Result]) -> list[Result]:
        return list(log_progress(results, task_name, len(items)) if task_name else results)

    if len(items) < 2 or not _thread_limit_lock.acquire(blocking=False):
        return collect_results(map(function, items))
    try:
        from threadpoolctl import ThreadpoolController

        controller = ThreadpoolController()
        thread_limit = max((library["num_threads"] for library in controller.info()), default=1)
        openmp = controller.select(user_api="openmp")  # OpenMP's limit is thread-local.
        with (
            controller.limit(limits=1, user_api="blas"),
            ThreadPoolExecutor(
                min(thread_limit, MAX_THREADS), initializer=lambda: openmp.limit(limits=1)
            ) as executor,
        ):
            return collect_results(executor.map(function, items))
    finally:
        _thread_limit_lock.release()
