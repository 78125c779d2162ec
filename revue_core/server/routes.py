"""The API's routes. Queries use POST, which keeps guest ids out of URLs and access logs.

A route's `name` determines its OpenAPI operation id, on which generated clients depend. Its
docstring is its description in the API's docs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from revue_core.data.columns import GUEST_ID
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impression_files import VARIANT
from revue_core.experiments.impressions import ImpressionLog
from revue_core.server import messages
from revue_core.server.activity_validation import parse_query_activity
from revue_core.server.authenticated_route import AuthenticatedRoute
from revue_core.server.market_overview import Overview
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.messages import Health, MarketNames, Reply
from revue_core.server.monitoring import ServerMetrics
from revue_core.server.query_execution import execute_query, get_loaded_release, get_overview
from revue_core.server.release_follower import ReleaseFollower
from revue_core.serving.notices import NoticeCallback
from revue_core.serving.recommender import Recommender

# The scheduler measures cost in result rows. MIN_LIST_COST is a list's fixed overhead.
MIN_LIST_COST = 10
RERANKED_LISTINGS_PER_ROW = 10
FILTER_IDS_PER_ROW = 100
# `/health` needs no token, so the storage client's message goes only to the log.
POLL_ERROR_MESSAGE = (
    "The lake cannot be read, so new releases and erasures are not applied. See the log."
)
LOG_ERROR_MESSAGE = (
    "Impressions are not recorded, so an experiment's report omits this server's guests. The "
    "server needs write access to `shown/` in the lake's own directory."
)

public_router = APIRouter()
authenticated_router = APIRouter(route_class=AuthenticatedRoute)
query_route = partial(authenticated_router.post, response_model=Reply)


@query_route("/recommend", name="recommend")
async def recommend(query: messages.GuestsQuery, request: Request) -> Response:
    """Recommend listings to each guest. An unknown guest gets popular listings."""
    guests = list(dict.fromkeys(query.guests))
    query = await parse_query_activity(request, query, guests)

    def run_query(
        recommender: Recommender, batch: Sequence[str], notify: NoticeCallback, k: int = query.k
    ) -> pl.DataFrame:
        activity = [record for record in query.activity if record.guest_id in batch] or None
        options: dict[str, Any] = {**_get_list_options(query), "k": k}
        return recommender.recommend(batch, **options, activity=activity, notify=notify)

    cost = len(guests) * _estimate_list_cost(query)
    return await execute_query(
        request,
        query,
        run_query,
        error_field="guests",
        cost=cost,
        guests=guests,
        run_holdout_query=partial(run_query, k=0),
    )


@query_route("/recommend-for-stays", name="recommend_for_stays")
async def recommend_for_stays(query: messages.StaysQuery, request: Request) -> Response:
    """Recommend listings to an anonymous guest who stayed at the given ones."""

    def run_query(recommender: Recommender, _: object, notify: NoticeCallback) -> pl.DataFrame:
        options = _get_list_options(query)
        return recommender.recommend_for_stays(query.listings, **options, notify=notify)

    cost = _estimate_list_cost(query)
    return await execute_query(request, query, run_query, error_field="listings", cost=cost)


@query_route("/similar", name="similar")
async def find_similar_listings(query: messages.SimilarQuery, request: Request) -> Response:
    """Find the listings that are most similar to one listing."""

    def run_query(recommender: Recommender, _: object, notify: NoticeCallback) -> pl.DataFrame:
        return recommender.similar(query.listing, **_get_list_options(query), notify=notify)

    cost = _estimate_list_cost(query)
    return await execute_query(request, query, run_query, error_field="listing", cost=cost)


@query_route("/search", name="search")
async def search(query: messages.SearchQuery, request: Request) -> Response:
    """Find the listings whose texts best match a search query."""
    query = await parse_query_activity(request, query, [query.guest])

    def run_query(recommender: Recommender, _: object, notify: NoticeCallback) -> pl.DataFrame:
        options = _get_list_options(query)
        options |= {"guest": query.guest, "activity": query.activity or None}
        return recommender.search(query.text, **options, notify=notify)

    cost = _estimate_list_cost(query)
    return await execute_query(
        request, query, run_query, error_field="text", cost=cost, guests=[query.guest]
    )


@query_route("/rerank", name="rerank")
async def rerank(query: messages.RerankQuery, request: Request) -> Response:
    """Rank the given listings for a guest. Each is returned once."""
    query = await parse_query_activity(request, query, [query.guest])

    def run_query(
        recommender: Recommender, _: object, notify: NoticeCallback, is_holdout: bool = False
    ) -> pl.DataFrame:
        options = query.model_dump(include={"scores", "blend", "check_in", "party_size", "explain"})
        if is_holdout:  # The caller's own order stands.
            positions = range(len(query.listings), 0, -1)
            options |= {"scores": positions if query.scores is None else query.scores, "blend": 1}
        activity = query.activity or None
        return recommender.rerank(
            query.guest, query.listings, **options, activity=activity, notify=notify
        )

    error_field = "listings" if query.scores is None else "scores"
    cost = len(query.listings) // (1 if query.explain else RERANKED_LISTINGS_PER_ROW)
    return await execute_query(
        request,
        query,
        run_query,
        error_field=error_field,
        cost=cost,
        guests=[query.guest],
        run_holdout_query=partial(run_query, is_holdout=True),
    )


@query_route("/audience", name="audience")
async def rank_audience(query: messages.AudienceQuery, request: Request) -> Response:
    """Rank guests for a listing, most likely to book it first."""

    def run_query(recommender: Recommender, *_: object) -> pl.DataFrame:
        guest_count = len(recommender.model.city.guest_ids)
        if query.offset >= guest_count:  # The page is empty, so no guest needs a score.
            return recommender.audience(query.listing, 0)
        audience = recommender.audience(**query.model_dump(exclude={"market", "preview"}))
        experiment = recommender.model.experiment
        if query.preview or not experiment.name:
            return audience
        variants = assign_variants(experiment, audience[GUEST_ID])
        return audience.with_columns(pl.Series(VARIANT, variants, pl.String))

    return await execute_query(
        request, query, run_query, error_field="listing", cost=None, log_impressions=False
    )


@query_route("/return-chances", name="return_chances")
async def predict_returns(query: messages.ChancesQuery, request: Request) -> Response:
    """Predict the probability that each guest returns. Unknown guests are omitted."""

    def run_query(recommender: Recommender, *_: object) -> pl.DataFrame:
        return recommender.return_chances(query.guests, query.horizon_days)

    # A custom horizon may require fitting a model, which makes the query unsplittable.
    cost = None if query.horizon_days else len(query.guests)
    return await execute_query(
        request, query, run_query, error_field="guests", cost=cost, log_impressions=False
    )


@query_route("/history", name="history")
async def get_history(query: messages.HistoryQuery, request: Request) -> Response:
    """Return a guest's stays, most recent first. An unknown guest has none."""

    def run_query(recommender: Recommender, *_: object) -> pl.DataFrame:
        return recommender.history(query.guest, query.other_markets)

    return await execute_query(
        request, query, run_query, error_field="guest", cost=MIN_LIST_COST, log_impressions=False
    )


@query_route("/listings", name="listings")
async def get_listings(query: messages.ListingsQuery, request: Request) -> Response:
    """Return the details of the given listings. Unknown listings are omitted."""

    def run_query(recommender: Recommender, *_: object) -> pl.DataFrame:
        return recommender.listings(query.listings)

    cost = len(query.listings)
    return await execute_query(
        request, query, run_query, error_field="listings", cost=cost, log_impressions=False
    )


@authenticated_router.get("/city", name="city", response_model=Overview)
async def get_market_overview(request: Request, market: str | None = None) -> Response:
    """Return a market's filter values, example guests and map points."""
    overview = await get_overview(request, market)
    body = await run_in_threadpool(overview.model_dump_json)
    return Response(body, media_type="application/json")


@authenticated_router.get("/markets", name="markets")
async def get_market_names(request: Request) -> MarketNames:
    """Return the names of the served markets."""
    registry: MarketRegistry = request.app.state.registry
    return MarketNames(markets=registry.names)


@authenticated_router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """Return request counts and latencies in Prometheus's text format."""
    metrics: ServerMetrics = request.app.state.metrics
    return Response(metrics.render_text(), media_type=CONTENT_TYPE_LATEST)


@public_router.get("/health", name="health", response_model_exclude_unset=True)
async def get_health(request: Request) -> Health:
    """Return the status of the releases being served. This route needs no token."""
    health = await _check_releases(request)
    if _is_losing_impressions(request):
        health.error = health.error or LOG_ERROR_MESSAGE
    return health


def _is_losing_impressions(request: Request) -> bool:
    impression_log: ImpressionLog | None = request.app.state.impression_log
    if impression_log:
        return impression_log.has_write_error
    followers = request.app.state.registry.followers.copy().values()
    return any(follower.release.variant_recommenders for follower in followers)


async def _check_releases(request: Request) -> Health:
    registry: MarketRegistry = request.app.state.registry
    if len(registry.names) < 2:
        release = await get_loaded_release(request, None)
        follower = registry.followers.get(release.market)
        return _build_health(registry, follower, release.manifest.name)
    health = _build_health(registry, follower=None, release_name=None)
    health.markets = {
        name: _build_health(registry, follower, follower.release.manifest.name)
        for name, follower in registry.followers.copy().items()
        if name is not None
    }
    for market_health in health.markets.values():
        if market_health.status == "stale":
            health.status = "stale"
        if market_health.error:
            health.error = market_health.error
    return health


def _build_health(
    registry: MarketRegistry, follower: ReleaseFollower | None, release_name: str | None
) -> Health:
    rejected_version = follower.rejected_version if follower else None
    status = "stale" if rejected_version else "ok"
    health = Health(status=status, release=release_name, refused=rejected_version)
    if registry.is_polling_failing(follower):
        health.status = "stale"
        health.error = POLL_ERROR_MESSAGE
    return health


def _get_list_options(query: messages.ListQuery) -> dict[str, Any]:
    return {"k": query.k, "where": query.where, "offset": query.offset, "explain": query.explain}


def _estimate_list_cost(query: messages.ListQuery) -> int:
    """Estimate the cost of one list in result rows, including that of resolving its filter."""
    cost = max(query.offset + query.k, MIN_LIST_COST)
    if where := query.where:
        value_lists: list[tuple] = [where.room_types, where.neighbourhoods, where.amenities]
        value_lists += [values for values in where.columns.values() if isinstance(values, tuple)]
        cost += sum(map(len, value_lists))
        cost += (len(where.only or ()) + len(where.exclude)) // FILTER_IDS_PER_ROW
    return cost
