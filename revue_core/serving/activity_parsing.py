"""Validate a query's `activity`: stays and events that are more recent than the release."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from revue_core.common.errors import QueryError
from revue_core.data import columns as c
from revue_core.data.ids import UNKNOWN_INDEX, Id
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_activity import LISTING_INDEX, SEGMENT_ID, STAY_KIND
from revue_core.ingest.timestamps import TIMESTAMP_DTYPE
from revue_core.serving.activity_columns import (
    STAY_COLUMNS,
    ActivityRow,
    ColumnMapping,
    parse_times,
    rename_columns,
)
from revue_core.serving.filters import validate_id
from revue_core.serving.notices import (
    NoticeCallback,
    build_unknown_kinds_notice,
    build_unknown_listings_notice,
    emit_notices,
)

ACTIVITY_SCHEMA = pl.Schema(
    {SEGMENT_ID: pl.Int64, LISTING_INDEX: pl.Int64, c.KIND: pl.String, c.DATE: pl.Date}
    | dict.fromkeys(STAY_COLUMNS, pl.Float32)
    | {c.TIMESTAMP: TIMESTAMP_DTYPE}
)
FIRST_DATE = datetime.date(1970, 1, 1)

type _TextId = Annotated[str, BeforeValidator(lambda value: str(validate_id(value)))]
type _Date = Annotated[datetime.date, Field(ge=FIRST_DATE, lt=datetime.date(2149, 1, 1))]


class ActivityRecord(BaseModel):
    """A stay or an event. It also takes the column names and time formats of the events file."""

    model_config = ConfigDict(
        str_strip_whitespace=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    guest_id: _TextId | None = None
    """Optional in a query about one guest."""
    listing_id: _TextId
    kind: Annotated[str, Field(min_length=1)]
    """`stay`, or a kind of event such as `view`."""
    date: _Date | None = None
    """If no record has a `date` or a `timestamp`, they are current, and in order, oldest first."""
    timestamp: datetime.datetime | None = None
    """The date with its time of day, in place of `date`."""
    stars: float | None = Field(None, ge=1, le=5)
    party_size: float | None = Field(None, ge=1, le=1e6)
    price_paid: float | None = Field(None, ge=0, le=1e12)


Activity = pl.DataFrame | Iterable[Mapping[str, Any] | ActivityRecord]


def parse_activity(
    activity: Activity, guest_ids: Sequence[Id], column_mapping: ColumnMapping | None = None
) -> list[ActivityRecord]:
    """Validate the rows of a Polars, pandas or Arrow frame, or of a list of dicts.

    Args:
        activity: The rows, or the result of an earlier call. A row with a blank listing id, such
            as a view of the home page, is skipped.
        guest_ids: The distinct guests of the query. If there is one, they are the default guest.
        column_mapping: The entry of the events table in `reading.columns`.

    Raises:
        QueryError: For the first invalid row.
    """
    items = _collect_rows(activity)
    if all(isinstance(item, ActivityRecord) for item in items):
        return items
    rows = [rename_columns(dict(item), column_mapping or {}) for item in items]
    parse_times(rows)
    # JSON may omit a blank id, but a table without any is more likely to misname the column.
    has_listing_column = any(c.LISTING_ID in row for row in rows)
    return [
        _validate_row(row, row_number, guest_ids)
        for row_number, row in enumerate(rows, start=1)
        if row.get(c.LISTING_ID) is not None or not has_listing_column
    ]


def encode_activity(
    dataset: InteractionDataset,
    guest_ids: pl.Series,
    activity: Activity,
    notify: NoticeCallback | None,
    column_mapping: ColumnMapping | None = None,
) -> list[tuple]:
    """Return the records of `guest_ids` as rows of `ACTIVITY_SCHEMA`, in their given order.

    A row's segment id is its guest's position in `guest_ids`. Records with an unknown listing or
    kind are skipped with a notice.
    """
    segment_ids = {str(guest_id): position for position, guest_id in enumerate(guest_ids.to_list())}
    records = parse_activity(activity, list(segment_ids), column_mapping)
    records = [record for record in records if record.guest_id in segment_ids]
    listing_indices = dataset.listing_ids.get_indices([record.listing_id for record in records])
    current_date = FIRST_DATE + datetime.timedelta(days=dataset.as_of_day)
    known_kinds = [STAY_KIND, *dataset.event_kinds]
    unknown_listing_ids = []
    unknown_kinds = set()
    rows = []
    for record, listing_index in zip(records, listing_indices.tolist(), strict=True):
        kind = record.kind.lower()
        if listing_index == UNKNOWN_INDEX:
            unknown_listing_ids.append(record.listing_id)
        elif kind not in known_kinds:
            unknown_kinds.add(kind)
        else:
            key = (
                segment_ids[str(record.guest_id)],
                listing_index,
                kind,
                record.date or current_date,
            )
            rows.append(
                (*key, record.stars, record.party_size, record.price_paid, record.timestamp)
            )
    if unknown_listing_ids:
        emit_notices(notify, build_unknown_listings_notice(unknown_listing_ids))
    if unknown_kinds:
        emit_notices(notify, build_unknown_kinds_notice(sorted(unknown_kinds), known_kinds))
    return rows


def _collect_rows(activity: Activity) -> list[Any]:
    if hasattr(activity, "__arrow_c_stream__"):
        return pl.DataFrame(activity).to_dicts()
    rows = list(activity) if isinstance(activity, Iterable) else [activity]
    if isinstance(activity, str) or not all(isinstance(r, Mapping | ActivityRecord) for r in rows):
        raise QueryError(
            "activity must be a frame or a list of dicts: guest_id, listing_id, kind, date."
        )
    return rows


def _validate_row(row: ActivityRow, row_number: int, guest_ids: Sequence[Id]) -> ActivityRecord:
    if row.get(c.GUEST_ID) is None and len(guest_ids):
        if len(guest_ids) > 1:
            raise QueryError(
                f"Row {row_number} of the activity has no guest_id, which is optional only in a "
                "query about one guest."
            )
        row[c.GUEST_ID] = guest_ids[0]
    try:
        return ActivityRecord.model_validate(row)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = first_error["msg"].removeprefix("Value error, ")[:120]
        raise QueryError(
            f"Row {row_number} of the activity, {first_error['loc'][0]}: {cause}"
        ) from None
