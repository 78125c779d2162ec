"""The steps that all query routes share: get the release, schedule, serialise, log impressions."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic_core import to_json

from revue_core.common.errors import RevueError
from revue_core.data.columns import LISTING_ID
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impressions import ImpressionLog
from revue_core.server.error_responses import clear_tracebacks, create_validation_error
from revue_core.server.market_overview import Overview
from revue_core.server.market_registry import MarketRegistry, MarketUnavailableError
from revue_core.server.messages import Query
from revue_core.server.monitoring import ServerMetrics
from revue_core.server.query_scheduler import MAX_SMALL_QUERY_COST, QueryScheduler
from revue_core.server.release_follower import LoadedRelease
from revue_core.server.variant_queries import (
    QueryFunction,
    ResultRecord,
    group_by_guest,
    run_variant_queries,
)
from revue_core.serving.json_output import to_records
from revue_core.serving.notices import Notice
from revue_core.serving.recommender import Recommender


async def get_loaded_release(
    request: Request, market: str | None, location: str = "body"
) -> LoadedRelease:
    """Return the release of `market`. `location` ("body" or "query") is used in errors."""
    registry: MarketRegistry = request.app.state.registry
    try:
        release = registry.get_loaded_release(market)
        if release is None:
            # Without this lock, each request that waits for the load would occupy a thread.
            async with request.app.state.load_lock:
                release = await run_in_threadpool(registry.load_release, market)
    except MarketUnavailableError as error:
        clear_tracebacks(error)
        raise HTTPException(503, str(error), {"Retry-After": "10"}) from error
    except RevueError as error:
        raise create_validation_error("market", error, location) from error
    request.scope["market_and_release"] = (release.market or "", release.manifest.name)
    return release


async def get_overview(request: Request, market: str | None) -> Overview:
    release = await get_loaded_release(request, market, "query")
    return await run_in_threadpool(lambda: release.overview)


async def execute_query(
    request: Request,
    query: Query,
    run_query: QueryFunction,
    *,
    error_field: str,
    cost: int | None,
    guests: Sequence[str | None] = (None,),
    log_impressions: bool = True,
    run_holdout_query: QueryFunction | None = None,
) -> Response:
    """Run a query through the scheduler, and return its results as JSON.

    Args:
        request: The HTTP request.
        query: Its validated body.
        run_query: Computes the results for one batch of `guests`.
        error_field: The field to report if the recommender rejects the query, unless the cause is
            `where` or `activity`.
        cost: The cost in result rows, or None for an unsplittable query.
        guests: The guest ids of the query.
        log_impressions: Whether the results are ranked lists, to be counted and logged.
        run_holdout_query: Replaces `run_query` for an experiment's holdout.
    """
    scheduler: QueryScheduler = request.app.state.scheduler
    release = await get_loaded_release(request, query.market)
    notices: list[Notice] = []
    experiment = release.recommender.model.experiment
    variants_by_guest: dict[Any, str] = {}
    if experiment.name and not query.preview:
        guest_ids = [guest for guest in guests if guest is not None]
        variants_by_guest = dict(
            zip(guest_ids, assign_variants(experiment, guest_ids), strict=True)
        )

    def run_batch(batch: Sequence[str | None]) -> list[ResultRecord]:
        try:
            if variants_by_guest:
                variants = {str(guest): variants_by_guest[guest] for guest in batch}
                run_holdout = run_holdout_query or run_query
                return run_variant_queries(
                    release, variants, run_query, run_holdout, notices.append
                )
            return to_records(run_query(release.recommender, batch, notices.append))
        except RevueError as error:
            field = _find_invalid_field(release.recommender, query) or error_field
            raise create_validation_error(field, error) from error

    def build_response(batch_results: list[list[ResultRecord]]) -> Response:
        results = [row for rows in batch_results for row in rows]
        experiment_name = experiment.name if variants_by_guest else None
        if log_impressions and guests and not query.preview:
            lists_by_guest = group_by_guest(results, guests[0])
            _record_impressions(request, lists_by_guest, experiment_name, variants_by_guest)
        unique_notices = list({notice.message: notice for notice in notices}.values())
        body: dict[str, object] = {
            "release": release.manifest.name,
            "results": results,
            "notices": unique_notices,
        }
        if experiment_name:
            body |= {"experiment": experiment_name, "variants": variants_by_guest}
        # Validating each row against the response model would take as long as computing it.
        return Response(to_json(body, inf_nan_mode="null"), media_type="application/json")

    def run_in_one_step(batch: Sequence[str | None]) -> Response:
        return build_response([run_batch(batch)])

    if cost is None:
        return await scheduler.run_unsplittable_query(request, partial(run_in_one_step, guests))
    if cost <= MAX_SMALL_QUERY_COST:  # Saves a thread switch, a large fraction of its latency.
        (response,) = await scheduler.run_query(request, run_in_one_step, guests, cost)
        return response
    batch_results = await scheduler.run_query(request, run_batch, guests, cost)
    return await asyncio.to_thread(build_response, batch_results)


def _find_invalid_field(recommender: Recommender, query: Query) -> str | None:
    """Return "where" or "activity" if the recommender rejects that field in isolation."""
    for field in ("where", "activity"):
        arguments: dict[str, Any] = {field: getattr(query, field, None)}
        try:
            recommender.recommend([], 1, notify=lambda _: None, **arguments)
        except RevueError:
            return field
    return None


def _record_impressions(
    request: Request,
    lists_by_guest: dict[str | None, list[ResultRecord]],
    experiment: str | None,
    variants_by_guest: dict[Any, str],
) -> None:
    """Under an experiment, a guest without results is logged too, since a holdout's guests are."""
    metrics: ServerMetrics = request.app.state.metrics
    impression_log: ImpressionLog | None = request.app.state.impression_log
    is_logged = experiment or request.app.state.settings.log_shown
    market, release_name = request.scope["market_and_release"]
    for guest_id in variants_by_guest or lists_by_guest:
        rows = lists_by_guest.get(guest_id, [])
        first_row = rows[0] if rows else {}
        if rows:
            metrics.list_counter.labels(market, release_name, first_row.get("source") or "").inc()
        if impression_log and is_logged:
            impression_log.add_impression(
                request_id=request.scope["request_id"],
                market=market or None,
                release=release_name,
                route=request.scope["route"].path,
                guest_id=guest_id,
                experiment=experiment,
                variant=variants_by_guest.get(guest_id),
                source=first_row.get("source"),
                first_rank=first_row.get("rank"),
                listing_ids=[row[LISTING_ID] for row in rows],
            )
