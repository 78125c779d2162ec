from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core import Filter, Recommender
from revue_core.common.stored_json import decode_json, encode_json
from revue_core.evaluation.reporting.report import render_report
from revue_core.evaluation.result import REVUE_METHOD, RuleEffect
from revue_core.evaluation.rule_effects import measure_rule_effects
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import RuleSettings
from tests.browser import XSS_MARKUP

RULES = RuleSettings(
    boosts=[
        {"where": {"min_price": 200}, "factor": 1000},
        {"where": {"neighbourhoods": XSS_MARKUP}, "factor": 2},
    ],
    value_column="accommodates",
)


@pytest.fixture(scope="module")
def model(refitted_recommender):
    return apply_rules(refitted_recommender.model, RULES)


@pytest.fixture(scope="module")
def effects(refitted_recommender, model, split):
    effects = measure_rule_effects(refitted_recommender.model, model.rules, split, seed=0)
    return {effect.name: effect for effect in effects}


def test_each_rule_is_measured_alone(effects):
    assert list(effects) == ["boosts[0]", "boosts[1]", "value_column", "all"]
    assert effects["boosts[0]"].ndcg_change.high < 0
    exposure_without, exposure_with = effects["boosts[0]"].exposure
    assert exposure_without < 0.5 and exposure_with > 0.95
    assert effects["boosts[1]"].ndcg_change.value == effects["boosts[1]"].value_change.value == 0


def test_effect_of_all_rules_matches_the_served_lists(
    refitted_recommender, model, split, evaluation, effects
):
    def find_hits(recommender):
        lists = recommender.recommend(split.trips["guest_id"], 10, Filter(include_unbookable=True))
        return recommender.describe(lists.join(split.trips, ["guest_id", "listing_id"], "semi"))

    plain_hits, hits = find_hits(refitted_recommender), find_hits(Recommender(model))
    ndcg = hits.select((1 / np.log2(pl.col("rank") + 1)).sum()).item() / len(split.trips)
    plain_ndcg = evaluation.methods[REVUE_METHOD].metrics["NDCG@10"].value
    value_change = hits["accommodates"].sum() / plain_hits["accommodates"].sum() - 1
    assert effects["all"].ndcg_change.value == pytest.approx(ndcg - plain_ndcg)
    assert effects["all"].value_change.value == pytest.approx(value_change)


def test_report_shows_the_effects_and_the_warnings(model, evaluation, effects):
    stored_effects = [decode_json(RuleEffect, encode_json(effect)) for effect in effects.values()]
    evaluation = replace(evaluation, rule_effects=stored_effects)
    html = render_report(model, evaluation, synthetic=True)
    for cell in effects["boosts[0]"].format_cells():
        assert cell in html and cell in evaluation.headline_markdown()
    assert "rules.boosts[1]: It matches no listing" in html
    assert "<img src=x" not in html and "<script" not in html
