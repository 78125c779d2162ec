"""Anonymous visitors, and the forms that their activity may take."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from revue_assets.query_files import read_activity_file
from revue_core import Recommender
from revue_core.common.errors import QueryError
from revue_core.serving.guest_batch import look_up_guests
from revue_core.serving.json_output import to_records

START = datetime(2030, 3, 14, 23, 50)
TIMES = [START + timedelta(minutes=minutes) for minutes in (0, 4, 15)]


@pytest.fixture(scope="module")
def listing_ids(served_recommender):
    return served_recommender.recommend(-1, 3)["listing_id"].to_list()


def build_views(listing_ids, times=TIMES):
    return [
        {"listing_id": listing_id, "kind": "view", "date": time}
        for listing_id, time in zip(listing_ids, times, strict=True)
    ]


def get_history(recommender, activity, guest="visitor"):
    return look_up_guests(recommender.model.city, guest, activity)[1].histories


def get_latest_first(recommender, activity):
    events = get_history(recommender, activity).events
    indices = events.listing_indices[events.recency_ranks.argsort()]
    return recommender.catalogue.ids.get_ids(indices).to_list()


@pytest.mark.parametrize(
    "session_id", ["0b7e3a1c-52f4-4c0e", "GA1.2.19.17", "1864.1710428966", "3e45", "007", 2**70, -4]
)
def test_any_session_id_gets_the_same_personal_list(served_recommender, listing_ids, session_id):
    views = build_views(listing_ids)
    expected = served_recommender.recommend("visitor", activity=views).drop("guest_id")
    for activity in (views, [view | {"guest_id": session_id} for view in views]):
        results = served_recommender.recommend(session_id, activity=activity)
        assert results.drop("guest_id").equals(expected)
        assert str(results["guest_id"][0]) == str(session_id)
    assert set(expected["source"]) == {"personal"}


def test_a_visitor_who_logs_in_keeps_their_session(served_recommender, listing_ids):
    guest = served_recommender.guests(min_stays=3)[0]
    history = get_history(served_recommender, build_views(listing_ids), guest)
    assert history.context.is_in_session[0]
    assert history.lengths[0] >= 3
    assert history.events.lengths[0] == 3
    with pytest.raises(QueryError, match="Row 1 of the activity has no guest_id"):
        served_recommender.recommend([guest, "visitor"], activity=build_views(listing_ids))


def test_the_latest_view_counts_most_even_in_a_lake_without_events(served_recommender, listing_ids):
    def score_first_listing(order):
        results = served_recommender.rerank("visitor", listing_ids, activity=build_views(order))
        return results.filter(listing_id=listing_ids[0])["score"].item()

    assert score_first_listing(listing_ids[::-1]) > score_first_listing(listing_ids) + 0.5


def test_order_is_by_time_and_then_by_row(agency):
    views = build_views(["7", "A", "a"])
    assert get_latest_first(agency, views[::-1]) == ["a", "A", "7"]
    for time in (START, START.date(), None):
        views = build_views(["a", "7", "A", "7"], [time] * 4)
        assert get_latest_first(agency, views) == ["7", "A", "a"]
        assert get_history(agency, views).context.is_in_session[0]
    zoned_times = ["2030-03-15T01:00+02:00", "2030-03-14T23:30Z", "2030-03-14T20:00-04:00"]
    assert get_latest_first(agency, build_views(["7", "A", "a"], zoned_times)) == ["a", "A", "7"]


def test_old_views_or_only_stays_make_a_nightly_query(agency):
    old_views = build_views(["7"], ["2020-01-01 10:00"])
    stays = [view | {"kind": "stay"} for view in build_views(["7", "A", "a"])]
    for activity in (old_views, stays, old_views + stays):
        assert not get_history(agency, activity).context.is_in_session[0]


def test_stars_of_a_stay_on_the_day_of_the_session_count(agency):
    stay = {"listing_id": "A", "kind": "stay", "date": START.date(), "stars": 1}
    history = get_history(agency, [stay, *build_views(["7"], [START])])
    assert history.context.is_in_session[0]
    assert history.given_stars.tolist() == [1]


@pytest.mark.parametrize(
    "format_time",
    [
        lambda time: {"timestamp": time.isoformat() + "Z"},
        lambda time: {"Event Time": f"{time:%d/%m/%Y %I:%M:%S %p}"},
        lambda time: {"occurred_at": int(time.replace(tzinfo=UTC).timestamp() * 1000)},
        lambda time: {"date": time.date(), "timestamp": time},
        lambda time: {"event_date": f"{time:%Y%m%d}", "time": f"{time:%H:%M}"},
    ],
)
def test_names_and_time_formats_of_an_events_file(served_recommender, listing_ids, format_time):
    rows = [
        {"user_id": "v", "Property ID": str(listing_id), "type": "track", "event_name": "View"}
        | format_time(time)
        for listing_id, time in zip([*listing_ids, ""], [*TIMES, START], strict=True)
    ]
    expected = served_recommender.recommend("v", activity=build_views(listing_ids))
    for activity in (rows, pd.DataFrame(rows)):
        assert served_recommender.recommend("v", activity=activity).equals(expected)


def test_column_mapping_of_the_events_file_applies(served_recommender, listing_ids):
    mapping = {"listing_id": "sku", "date": "ts", "kind": "action", "type": None}
    recommender = Recommender(replace(served_recommender.model, event_columns=mapping))
    views = build_views(listing_ids)
    rows = pl.DataFrame(views).select(sku="listing_id", ts="date", action="kind", event=pl.lit("x"))
    assert recommender.recommend("v", activity=rows).equals(
        recommender.recommend("v", activity=views)
    )


@pytest.mark.parametrize(
    ("activity", "message"),
    [
        (build_views([1], ["03/04/2030 10:00"]), "day from month"),
        (build_views([1], ["soon"]), "Row 1 of the activity, date: 'soon' is not a date"),
        (build_views([1, 1], [START, None]), "Row 2 of the activity, date: give one in every row"),
        ([{"sku": 1, "kind": "view"}], "listing_id: Field required"),
        ({"listing_id": 1, "kind": "view"}, "a frame or a list of dicts"),
    ],
)
def test_invalid_activity_is_named_in_python_and_over_http(
    served_recommender, client, activity, message
):
    with pytest.raises(QueryError, match=message):
        served_recommender.recommend("v", activity=activity)
    body = json.loads(json.dumps({"guests": ["v"], "activity": activity}, default=str))
    response = client.post("/recommend", json=body)
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["body", "activity"]


def test_python_http_and_activity_files_agree(served_recommender, client, listing_ids, tmp_path):
    expected = served_recommender.recommend("s-1", activity=build_views(listing_ids))
    rows = pl.DataFrame({"event": "view", "property_id": listing_ids, "timestamp": TIMES})
    rows.write_parquet(tmp_path / "activity.parquet")
    rows.with_columns(user_id=pl.lit("NULL")).write_csv(tmp_path / "activity.csv", separator=";")
    for path in tmp_path.iterdir():
        assert served_recommender.recommend("s-1", activity=read_activity_file(path)).equals(
            expected
        )

    body = {"guests": ["s-1"], "activity": rows.cast(pl.String).to_dicts()}
    results = client.post("/recommend", json=body).raise_for_status().json()["results"]
    assert [row["listing_id"] for row in results] == [
        row["listing_id"] for row in to_records(expected)
    ]
