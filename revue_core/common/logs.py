"""ReVue's logger, and progress reports for long loops."""

import logging
import time
from collections.abc import Iterable, Iterator

PROGRESS_INTERVAL_SECONDS = 10

log = logging.getLogger("revue")


def log_progress[Item](items: Iterable[Item], task_name: str, total: int) -> Iterator[Item]:
    """Yield `items`, periodically logging the percentage of `total` done and the time left."""
    start_time = last_report_time = time.monotonic()
    for done_count, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - last_report_time >= PROGRESS_INTERVAL_SECONDS and done_count < total:
            seconds_left = (now - start_time) * (total - done_count) / done_count
            percentage = 100 * done_count / total
            log.info("%s: %.0f%%, about %.0f s left", task_name, percentage, seconds_left)
            last_report_time = now
