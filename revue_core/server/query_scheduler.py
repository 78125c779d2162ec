"""Run queries in threads, so that none blocks the event loop and none waits for a longer one.

A query's cost is measured in result rows. There are three classes of query:

- Small queries run in one step.
- Large queries are split into batches of guests, run round-robin, and yield to small queries.
- Unsplittable queries cannot be split by guest. They use dedicated threads, and yield at
  checkpoints.
"""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fastapi import HTTPException, Request

from revue_core.serving.query_checkpoints import run_with_checkpoint

MAX_SMALL_QUERY_COST = 50
MAX_PENDING_COST = 100_000
MAX_QUEUE_WAIT_SECONDS = 1.0
TARGET_STEP_SECONDS = 0.02
MAX_BATCH_GROWTH = 4
# For this long after a small query, other queries are throttled: their steps are shorter, and each
# is followed by a sleep of THROTTLE_SLEEP_RATIO times its duration.
THROTTLE_SECONDS = 1.0
THROTTLED_STEP_SECONDS = 0.003
THROTTLE_SLEEP_RATIO = 2
TIME_SLICE_SECONDS = 0.05
THREADS_PER_QUEUE = 8
UNSPLITTABLE_QUERY_THREADS = 2
MAX_UNSPLITTABLE_QUERIES = 10
STATUS_CLIENT_CLOSED_REQUEST = 499


class _StepQueue:
    """Runs one step at a time, since concurrent steps contend for the GIL.

    A step that exceeds `TIME_SLICE_SECONDS` continues in its thread while the next one starts.
    """

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(THREADS_PER_QUEUE, name)
        self._lock = asyncio.Lock()

    async def run_step[Result](self, request: Request, step: Callable[[], Result]) -> Result:
        async with self._lock:
            await _check_connection(request)
            future = asyncio.wrap_future(self._executor.submit(step))
            await asyncio.wait([future], timeout=TIME_SLICE_SECONDS)
        return await _wait_while_connected(request, future)


class QueryScheduler:
    """Schedules the queries of one event loop.

    Its methods raise `HTTPException`: 503 on overload, and 499 when the client disconnects.
    """

    def __init__(self) -> None:
        self._small_queue = _StepQueue("revue-small-queries")
        self._large_queue = _StepQueue("revue-large-queries")
        self._long_executors = defaultdict[str, ThreadPoolExecutor](
            partial(ThreadPoolExecutor, UNSPLITTABLE_QUERY_THREADS, "revue-unsplittable-queries")
        )
        self._unsplittable_query_counts = Counter[str]()
        self._pending_cost = 0
        self._throttle_end_time = 0.0

    async def run_query[Item, Result](
        self,
        request: Request,
        process_batch: Callable[[Sequence[Item]], Result],
        items: Sequence[Item],
        cost: int,
    ) -> list[Result]:
        """Call `process_batch` on consecutive batches of `items`, and return its results."""
        if cost <= MAX_SMALL_QUERY_COST or not items:
            return [await self._run_small_query(request, partial(process_batch, items))]
        cost = min(cost, MAX_PENDING_COST // 10)  # No single query may fill the queue.
        if self._pending_cost + cost > MAX_PENDING_COST:
            raise _create_overload_error()
        self._pending_cost += cost
        try:
            return await self._run_large_query(request, process_batch, items)
        finally:
            self._pending_cost -= cost

    async def run_unsplittable_query[Result](
        self, request: Request, task: Callable[[], Result]
    ) -> Result:
        """Return the result of `task`, which queues only behind others of the same route."""
        route = request.scope["route"].path
        if self._unsplittable_query_counts[route] >= MAX_UNSPLITTABLE_QUERIES:
            raise _create_overload_error()
        cancel_event = threading.Event()

        def yield_or_cancel() -> None:
            should_yield = self._pending_cost > 0 or self._is_throttled()
            if cancel_event.wait(THROTTLE_SLEEP_RATIO * TARGET_STEP_SECONDS if should_yield else 0):
                raise _create_disconnect_error()

        self._unsplittable_query_counts[route] += 1
        try:
            future = self._long_executors[route].submit(run_with_checkpoint, task, yield_or_cancel)
            return await _wait_while_connected(request, asyncio.wrap_future(future))
        finally:
            cancel_event.set()
            self._unsplittable_query_counts[route] -= 1

    def _is_throttled(self) -> bool:
        return time.monotonic() < self._throttle_end_time

    async def _run_small_query[Result](
        self, request: Request, task: Callable[[], Result]
    ) -> Result:
        arrival_time = time.monotonic()
        self._throttle_end_time = arrival_time + THROTTLE_SECONDS

        def run_unless_expired() -> Result:
            if time.monotonic() - arrival_time > MAX_QUEUE_WAIT_SECONDS:
                raise _create_overload_error()
            return task()

        return await self._small_queue.run_step(request, run_unless_expired)

    async def _run_large_query[Item, Result](
        self,
        request: Request,
        process_batch: Callable[[Sequence[Item]], Result],
        items: Sequence[Item],
    ) -> list[Result]:
        """Process `items` in batches, sized so that each step takes about the target duration."""

        def run_timed_batch(batch: Sequence[Item]) -> tuple[Result, float]:
            start_time = time.monotonic()
            result = process_batch(batch)
            seconds = max(time.monotonic() - start_time, 1e-4)
            if self._is_throttled():
                time.sleep(THROTTLE_SLEEP_RATIO * min(seconds, TARGET_STEP_SECONDS))
            return result, seconds

        results = []
        offset = 0
        batch_size = 1
        while offset < len(items):
            step = partial(run_timed_batch, items[offset : offset + batch_size])
            result, seconds = await self._large_queue.run_step(request, step)
            results.append(result)
            offset += batch_size
            target_seconds = THROTTLED_STEP_SECONDS if self._is_throttled() else TARGET_STEP_SECONDS
            batch_size = max(round(batch_size * min(target_seconds / seconds, MAX_BATCH_GROWTH)), 1)
        return results


async def _wait_while_connected[Result](request: Request, future: asyncio.Future[Result]) -> Result:
    try:
        while not future.done():
            await _check_connection(request)
            await asyncio.wait([future], timeout=TIME_SLICE_SECONDS)
        return future.result()
    finally:
        future.cancel()  # Removes it from its executor's queue if it has not started.


async def _check_connection(request: Request) -> None:
    if await request.is_disconnected():
        raise _create_disconnect_error()


def _create_disconnect_error() -> HTTPException:
    return HTTPException(STATUS_CLIENT_CLOSED_REQUEST, "The client has disconnected.")


def _create_overload_error() -> HTTPException:
    return HTTPException(503, "The server is overloaded. Try again.", {"Retry-After": "1"})
