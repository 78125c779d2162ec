"""Validate a request's `activity`, whose column names depend on the release."""

from collections.abc import Sequence

from fastapi import Request

from revue_core.common.errors import QueryError
from revue_core.server.error_responses import create_validation_error
from revue_core.server.messages import ActivityQuery
from revue_core.server.query_execution import get_loaded_release
from revue_core.serving.activity_parsing import parse_activity


async def parse_query_activity[Q: ActivityQuery](
    request: Request, query: Q, guests: Sequence[str | None]
) -> Q:
    """Return `query` with its raw activity rows as records, each of one of `guests`."""
    if not query.activity:
        return query
    release = await get_loaded_release(request, query.market)
    guest_ids = [guest for guest in guests if guest is not None]
    try:
        records = parse_activity(query.activity, guest_ids, release.recommender.model.event_columns)
    except QueryError as error:
        raise create_validation_error("activity", error) from error
    if {record.guest_id for record in records}.difference(guest_ids):
        raise create_validation_error(
            "activity",
            "A record's guest_id is not in the query. It is optional in a query about one guest.",
        )
    return query.model_copy(update={"activity": tuple(records)})
