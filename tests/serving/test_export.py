from math import ceil

import polars as pl
import pyarrow.parquet
import pytest

from revue_core import Filter, Recommender, SettingsError
from revue_core.model.fit import fit_model
from revue_core.serving import export
from revue_core.serving.export import ExportGroup, select_export_guests, write_export
from revue_core.serving.settings import ExportSettings

PAIR_COLUMNS = ["guest_id", "listing_id"]


def test_export_writes_all_guests_in_batches_with_release_name(
    served_recommender, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 2000)
    path = tmp_path / "top.parquet"
    row_count = write_export(served_recommender, path, ExportSettings(k=2, guests="all")).rows

    export_rows = pl.read_parquet(path)
    assert row_count == len(export_rows) == 2 * len(served_recommender.guests())
    assert export_rows["guest_id"].unique(maintain_order=True).equals(served_recommender.guests())
    assert export_rows["release"].unique().to_list() == [served_recommender.release]
    assert pyarrow.parquet.ParquetFile(path).num_row_groups == ceil(row_count / 2000)
    assert list(tmp_path.iterdir()) == [path]


def test_export_without_returning_guests_has_schema_and_no_rows(
    demo_model, demo_settings, tmp_path
):
    first_stays = demo_model.stays.unique("guest_id", keep="first", maintain_order=True).head(20)
    model = fit_model(demo_model.features, first_stays, demo_settings, demo_settings.compute)
    path = tmp_path / "top.parquet"
    assert write_export(Recommender(model), path, ExportSettings()).rows == 0
    columns = ["guest_id", "rank", "listing_id", "score", "source", "release", "return_chance"]
    assert pl.read_parquet(path).columns == columns


def test_csv_export_includes_details_and_reasons(agency, tmp_path):
    where = Filter(columns={"brand": "Coast"})
    settings = ExportSettings(k=2, where=where, details=True, reasons=True, format="csv")
    write_export(agency, tmp_path / settings.file_name, settings)
    export_rows = pl.read_csv(tmp_path / "recommendations.csv", infer_schema=False)
    expected = agency.recommend(agency.guests(min_stays=2), 2, where, explain=True)
    assert export_rows["reasons"].equals(expected["reasons"].list.join("; "))
    assert export_rows["name", "reason_codes"].equals(expected["name", "reason_codes"])
    assert export_rows["return_chance"].cast(pl.Float64).is_between(0, 1, closed="none").all()


def test_parquet_export_preserves_string_ids(agency, tmp_path):
    write_export(agency, tmp_path / "top.parquet", ExportSettings(k=1, guests="all"))
    export_rows = pl.read_parquet(tmp_path / "top.parquet")
    assert export_rows["guest_id"].equals(agency.guests(min_stays=0))
    assert {"007", "7", "-5"} < set(export_rows["guest_id"])


def test_opted_out_guests_are_removed_before_allocation(agency, tmp_path):
    guests = agency.guests(2)
    opted_out = tmp_path / "opted_out.csv"
    guests[::2].to_frame().with_columns(reason=pl.lit("unsubscribed")).write_csv(opted_out)
    settings = ExportSettings(k=2, max_share=0.05, exclude_guests=str(opted_out))
    summary = write_export(agency, tmp_path / "top.parquet", settings)
    export_rows = pl.read_parquet(tmp_path / "top.parquet")
    assert export_rows["guest_id"].unique(maintain_order=True).equals(guests[1::2])
    assert summary.figures["guests"] == len(guests[1::2])
    assert export_rows["listing_id"].value_counts()["count"].max() <= 0.05 * len(guests[1::2])


@pytest.mark.parametrize("content", [None, ""])
def test_unreadable_opt_out_file_stops_the_export(agency, tmp_path, content):
    if content is not None:
        (tmp_path / "ids.csv").write_text(content)
    settings = ExportSettings(exclude_guests=str(tmp_path / "ids.csv"))
    with pytest.raises(SettingsError, match=r"export\.exclude_guests: .*ids\.csv"):
        write_export(agency, tmp_path / "top.parquet", settings)
    assert not (tmp_path / "top.parquet").exists()


@pytest.mark.parametrize(("content", "warns"), [("guest_id\n", False), ("a1@example.org\n", True)])
def test_opt_out_file_without_a_known_guest(agency, tmp_path, caplog, content, warns):
    (tmp_path / "ids.csv").write_text(content)
    settings = ExportSettings(exclude_guests=str(tmp_path / "ids.csv"))
    assert select_export_guests(agency, settings).equals(agency.guests(2))
    assert ("none of the 1 ids" in caplog.text) == warns


@pytest.mark.parametrize(
    ("campaign", "dtype"), [({}, pl.Categorical), ({"new_share": 0.1}, pl.Int64)]
)
def test_sent_pairs_are_not_repeated(served_recommender, tmp_path, campaign, dtype):
    path = tmp_path / "top.parquet"
    settings = ExportSettings(k=2, repeat_after_days=7, **campaign)
    with pytest.raises(SettingsError, match="needs the earlier exports"):
        write_export(served_recommender, path, settings)
    sent = served_recommender.recommend(served_recommender.guests(2), 2).select(PAIR_COLUMNS)
    write_export(served_recommender, path, settings, sent=sent.cast(pl.String).cast(dtype))
    export_rows = pl.read_parquet(path)
    assert len(export_rows) == len(sent)
    assert export_rows.join(sent, PAIR_COLUMNS, "semi").is_empty()


def test_groups_are_interleaved_in_guest_order(agency, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 300)
    guests, recorded_frames = agency.guests(2), []
    groups = [
        ExportGroup(agency, guests[::3], "model"),
        ExportGroup(agency.popular, guests[1::3], "popular"),
        ExportGroup(agency, guests.clear(), "empty"),
    ]
    path = tmp_path / "top.parquet"
    write_export(agency, path, ExportSettings(k=2), groups=groups, record=recorded_frames.append)
    export_rows = pl.read_parquet(path)
    assert export_rows.equals(pl.concat(recorded_frames).sort("guest_id", "rank"))
    for group in groups:
        expected = group.recommender.recommend(group.guest_ids, 2).drop("score")
        assert export_rows.filter(variant=group.variant).select(expected.columns).equals(expected)


def test_an_infeasible_campaign_names_its_variant(agency, tmp_path):
    groups = [ExportGroup(agency, agency.guests(2).head(3), "small")]
    with pytest.raises(SettingsError, match=r"infeasible.*small has 3 guests"):
        write_export(agency, tmp_path / "top.parquet", ExportSettings(max_share=0.2), groups=groups)
