"""Run worker processes, and restart those that exit.

Uvicorn's own supervisor is not used. It kills a worker that misses a health-check ping, which
happens when a native call holds the GIL beyond the 5 s timeout. With a longer timeout it can
block on the ping to a killed worker, and then neither restarts it nor handles SIGTERM. Its workers
also outlive a killed supervisor, with guests' data in memory.
"""

import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess

from revue_core.common.logs import log

POLL_INTERVAL_SECONDS = 0.5


def supervise_workers(worker_count: int, target: Callable[[], None]) -> None:
    """Run `target` in `worker_count` processes, restarting any that exit, until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Forked workers would deadlock in the thread pools of Polars and FAISS.
    context = multiprocessing.get_context("spawn")
    workers: list[BaseProcess] = []
    try:
        while True:
            for exited in [worker for worker in workers if not worker.is_alive()]:
                log.warning("Worker %s exited with code %s.", exited.pid, exited.exitcode)
                workers.remove(exited)
            while len(workers) < worker_count:
                process = context.Process(target=_run_child, args=(target, log.getEffectiveLevel()))
                process.start()
                workers.append(process)
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _run_child(target: Callable[[], None], log_level: int) -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(log_level)
    log.propagate = False
    threading.Thread(target=_terminate_on_parent_exit, daemon=True).start()
    with suppress(KeyboardInterrupt):
        target()


def _terminate_on_parent_exit() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
