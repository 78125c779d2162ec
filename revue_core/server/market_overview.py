"""The market overview for clients: filter values, example guests and map points."""

from datetime import date
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from revue_core.data.columns import DATE, GUEST_ID, KIND, LISTING_ID
from revue_core.features.event_actions import VIEW_ACTION, find_action
from revue_core.releases.manifest import Manifest
from revue_core.serving.json_output import to_records
from revue_core.serving.recommender import Recommender

EXAMPLE_GUEST_COUNT = 6
# Enough stays to show a guest's preferences, and few enough to read.
TARGET_STAY_COUNT = 4
MAX_AMENITIES = 5000
MAX_MAP_LABELS = 60
MAX_MAP_POINTS = 4000


class Overview(BaseModel):
    """A summary of one market's release."""

    market: str | None
    release: str
    synthetic: bool
    listings: int
    newest_review: date
    first_night: date | None = Field(description="The calendar's first night, if there is one.")
    last_night: date | None = Field(description="The calendar's last night.")
    view_kind: str = Field(description="The `kind` of activity that stands for a viewed listing.")
    room_types: list[str]
    neighbourhoods: list[str]
    amenities: list[str] = Field(description=f"Up to {MAX_AMENITIES:,}, most frequent first.")
    example_guests: list[dict[str, Any]] = Field(description="`guest_id`, and number of `stays`.")
    dots: list[dict[str, Any]] = Field(
        description=f"Coordinates of up to {MAX_MAP_POINTS:,} listings.", repr=False
    )
    labels: list[dict[str, Any]] = Field(description="Centres of the largest neighbourhoods.")


def build_overview(recommender: Recommender, manifest: Manifest, market: str | None) -> Overview:
    """Build the overview of a release. The result is deterministic."""
    model = recommender.model
    catalogue = model.features.catalogue.filter(model.city.is_listed)
    points = catalogue.select(LISTING_ID, "latitude", "longitude")
    neighbourhoods = (
        catalogue.drop_nulls("neighbourhood")
        .group_by(name="neighbourhood")
        .agg(pl.col("latitude", "longitude").median(), listings=pl.len())
        .sort("listings", "name", descending=[True, False])
    )
    return Overview(
        market=market,
        release=manifest.name,
        synthetic=manifest.synthetic,
        listings=len(catalogue),
        newest_review=manifest.newest_review,
        first_night=model.calendar.first_night,
        last_night=model.calendar.last_night,
        view_kind=_select_view_kind(model.events),
        room_types=sorted(catalogue["room_type"].drop_nulls().unique()),
        neighbourhoods=sorted(neighbourhoods["name"]),
        amenities=recommender.amenities()["name"].head(MAX_AMENITIES).to_list(),
        example_guests=to_records(_select_example_guests(model.stays)),
        dots=to_records(points.sample(min(MAX_MAP_POINTS, len(points)), seed=0)),
        labels=to_records(neighbourhoods.head(MAX_MAP_LABELS)),
    )


def _select_view_kind(events: pl.DataFrame) -> str:
    """Return the most frequent kind that means a view, or else the most frequent of all kinds."""
    counts = events.select(pl.col(KIND).cast(pl.String)).drop_nulls().group_by(KIND).len()
    kinds = counts.sort("len", KIND, descending=[True, False])[KIND].to_list()
    return min(kinds, key=lambda kind: find_action(kind) != VIEW_ACTION, default="view")


def _select_example_guests(stays: pl.DataFrame) -> pl.DataFrame:
    """Return the guests with closest to `TARGET_STAY_COUNT` stays, most recent first."""
    guests = stays.group_by(GUEST_ID).agg(stays=pl.len(), last_stay=pl.col(DATE).max())
    distance_to_target = (pl.col("stays").cast(pl.Int64) - TARGET_STAY_COUNT).abs()
    guests = guests.sort(distance_to_target, "last_stay", GUEST_ID, descending=[False, True, False])
    return guests.head(EXAMPLE_GUEST_COUNT).drop("last_stay")
