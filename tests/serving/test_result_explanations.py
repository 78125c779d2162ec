import json
from datetime import date

import polars as pl

from revue_core import Filter


def test_explain_adds_up_to_three_reasons_without_changing_the_lists(recommender):
    guest_ids = recommender.guests(min_stays=2)
    results = recommender.recommend(guest_ids, explain=True)
    ranking = results.select("guest_id", "rank", "listing_id", "score", "source")
    assert ranking.equals(recommender.recommend(guest_ids))
    reason_counts = results["reasons"].list.len()
    assert reason_counts.max() == 3
    assert (reason_counts > 0).mean() > 0.8


def test_same_host_reason_cites_a_real_stay_with_that_host(recommender):
    results = recommender.recommend(recommender.guests(min_stays=2), explain=True)
    hosts = recommender.model.features.catalogue.select("listing_id", "host_id")
    valid_reasons = recommender.model.stays.join(hosts, on="listing_id").select(
        "guest_id", "host_id", reasons=pl.col("date").dt.strftime("same host as your stay in %B %Y")
    )
    reasons = results.explode("reasons", empty_as_null=False).join(hosts, on="listing_id")
    host_reasons = reasons.filter(pl.col("reasons").str.starts_with("same host"))
    assert len(host_reasons) > 10
    assert host_reasons.join(valid_reasons, on=valid_reasons.columns, how="anti").is_empty()


def test_each_reason_has_a_code_and_cites_no_disliked_stay(agency):
    results = agency.recommend(
        agency.guests(min_stays=2), where=Filter(include_stayed=True), explain=True
    )
    stays = agency.model.stays.filter(stars=5).group_by("guest_id", "listing_id").agg("date")
    liked_stay_dates = {(guest, listing): dates for guest, listing, dates in stays.rows()}
    codes = set()
    for result in results.iter_rows(named=True):
        reasons = json.loads(result["reason_codes"])
        assert len(reasons) == len(result["reasons"])
        for reason in reasons:
            values = reason["values"]
            if "stay_date" in values:
                stay_date = date.fromisoformat(values["stay_date"])
                assert stay_date in liked_stay_dates[result["guest_id"], values["stay_listing_id"]]
            if reason["code"] == "booked_before":
                assert (result["guest_id"], result["listing_id"]) in liked_stay_dates
            codes.add(reason["code"])
    assert {"booked_before", "same_host", "near_stay"} < codes
