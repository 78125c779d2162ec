"""Priority, cancellation and load shedding in the query scheduler."""

import asyncio
import time

import pytest
from fastapi import HTTPException

from revue_core.server import query_scheduler
from revue_core.server.query_scheduler import STATUS_CLIENT_CLOSED_REQUEST, QueryScheduler


class FakeRequest:
    disconnected = False

    async def is_disconnected(self):
        return self.disconnected


def test_large_queries_yield_stop_on_disconnect_and_are_rejected_on_overload():
    processed_items = []
    request = FakeRequest()

    def process_batch(batch):
        time.sleep(0.001 * len(batch))
        processed_items.extend(batch)

    async def run_queries():
        run_query = QueryScheduler().run_query
        large_queries = [
            asyncio.create_task(run_query(request, process_batch, range(5000), cost=10_000))
            for _ in range(10)
        ]
        while not processed_items:
            await asyncio.sleep(0.001)
        assert await run_query(FakeRequest(), list, ["small"], cost=10) == [["small"]]
        with pytest.raises(HTTPException, match="503"):
            await run_query(FakeRequest(), process_batch, range(10), cost=100)
        request.disconnected = True
        errors = await asyncio.gather(*large_queries, return_exceptions=True)
        assert {error.status_code for error in errors} == {STATUS_CLIENT_CLOSED_REQUEST}
        batches = await run_query(FakeRequest(), list, range(500), cost=10_000)
        assert [item for batch in batches for item in batch] == list(range(500))

    asyncio.run(run_queries())
    assert len(processed_items) < 5000


def test_a_small_query_is_rejected_after_the_queue_timeout(monkeypatch):
    monkeypatch.setattr(query_scheduler, "MAX_QUEUE_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(query_scheduler, "THREADS_PER_QUEUE", 1)

    async def run_queries():
        run_query = QueryScheduler().run_query
        queries = [
            run_query(FakeRequest(), lambda _: time.sleep(0.25), [None], cost=10) for _ in range(2)
        ]
        return await asyncio.gather(*queries, return_exceptions=True)

    result, error = asyncio.run(run_queries())
    assert (result, error.status_code) == ([None], 503)
