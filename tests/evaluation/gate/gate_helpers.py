"""Helpers that modify a model, publish it, and run the gate against the published release."""

import copy
from datetime import timedelta

import polars as pl

from revue_core import Settings
from revue_core.data.demo import LAST_DAY
from revue_core.data.dump import read_calendar
from revue_core.evaluation.gate.checks import check_against_live_release
from revue_core.evaluation.result import IN_DEMAND, REVUE_METHOD
from revue_core.evaluation.scoring import score_lists
from revue_core.evaluation.settings import EvaluationSettings, GateSettings
from revue_core.releases.publishing import publish_release
from tests.evaluation.frames import make_catalogue, make_lists, make_uniform_split

CALENDAR_LISTING_COUNT = 40
DATE = pl.col("date")
ROW_INDEX = pl.int_range(pl.len())


def make_backtest(test_case_count=400, ndcg=0.25, baseline=0.05, **settings):
    """Build a backtest. `ndcg` and `baseline` are the fractions of targets at rank 1."""
    guest_ids = range(test_case_count)
    split = make_uniform_split(guest_ids)
    ranked_lists = {
        name: make_lists(
            {guest_id: [2] for guest_id in guest_ids[: round(fraction * test_case_count)]}
        )
        for name, fraction in {REVUE_METHOD: ndcg, IN_DEMAND: baseline}.items()
    }
    return score_lists(ranked_lists, make_catalogue(2), split, EvaluationSettings(**settings))


def replace_unchecked(instance, **fields):
    """Copy without validation. The cached digest is kept, so other components still match it."""
    instance = copy.copy(instance)
    vars(instance).update(fields)
    return instance


def replace_listing_columns(model, *expressions, **named_expressions):
    listings = model.features.catalogue.with_columns(*expressions, **named_expressions)
    return replace_unchecked(model, features=replace_unchecked(model.features, catalogue=listings))


def replace_calendar(model, rows):
    listings = model.features.catalogue.filter("bookable")[:CALENDAR_LISTING_COUNT]
    return replace_unchecked(model, calendar=read_calendar(rows, listings))


def get_day(offset):
    """Return the date `offset` days after the demo data's last day."""
    return LAST_DAY + timedelta(offset)


def select_days(rows, first_offset, last_offset):
    return rows.filter(DATE.is_between(get_day(first_offset), get_day(last_offset)))


def advance_stays(model, days):
    """Append `days` days of stays, copied from the same dates one year earlier."""
    newest_date = model.stays["date"].max()
    new_stays = model.stays.with_columns(DATE + timedelta(365))
    new_stays = new_stays.filter(
        DATE.is_between(newest_date, newest_date + timedelta(days), "right")
    )
    return replace_unchecked(model, stays=pl.concat([model.stays, new_stays]))


def publish_model(lake, model, evaluation=None, **options):
    evaluation = evaluation or make_backtest()
    settings = Settings(evaluation=evaluation.settings)
    # The metrics make the model card unique, so an identical model is not deduplicated.
    card = str(evaluation.figures)
    return publish_release(
        lake, model, settings, metrics=evaluation.figures, model_card=card, **options
    )


def get_failures(lake, model, evaluation=None, synthetic=False, **settings):
    """Return the message of each failed check by name, and assert that all are overridable."""
    results = check_against_live_release(
        lake, model, evaluation or make_backtest(), synthetic, GateSettings(**settings)
    )
    assert all(result.overridable for result in results if not result.passed)
    return {result.name: result.message for result in results if not result.passed}
