"""Score nightly and in-session queries on a log of views and bookings, beside a recency baseline.

    python -m benchmarks.sessions SOURCE --cutoff 2014-09-01

SOURCE is a directory with listings, bookings and events. The model has the default settings.
"""

import argparse
import time
from dataclasses import replace
from datetime import date
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.tables import print_table
from revue_core import Recommender, Settings
from revue_core.data.dump import read_events
from revue_core.evaluation.backtest import hold_out
from revue_core.evaluation.query_kinds import score_query_kinds, select_test_cases
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.model.fit import fit_model
from revue_core.pipeline import prepare_training_data

TIMED_GUEST_COUNT = 200
TIMED_EVENT_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("--cutoff", type=date.fromisoformat, required=True)
    arguments = parser.parse_args()
    cutoff = arguments.cutoff

    settings = Settings.model_validate({"evaluation": {"cutoff": cutoff}})
    features, stays = prepare_training_data(arguments.source, settings)
    events = read_events(arguments.source, features.catalogue).rows
    split = hold_out(stays, settings.evaluation)
    training_events = split.filter_to_training_period(events)
    # In a catalogue that is built from a log, a listing without any row so far is sure to get one.
    seen_ids = pl.concat([split.training["listing_id"], training_events["listing_id"]]).implode()
    is_listed = pl.col("listed") & pl.col("listing_id").is_in(seen_ids)
    features = replace(features, catalogue=features.catalogue.with_columns(is_listed))

    model = fit_model(features, split.training, settings, settings.compute, events=training_events)
    recommender = Recommender(model)
    dataset = InteractionDataset(features, stays, events)
    test_cases = select_test_cases(dataset, cutoff, settings.evaluation)
    rows = [
        {
            "Query": scores.kind,
            "Test cases": scores.test_case_count,
            "ReVue": scores.ndcg.value,
            "Recency baseline": scores.baseline_ndcg.value,
            "Ratio": scores.ndcg.value / scores.baseline_ndcg.value,
            "Difference": f"{scores.difference:+.3f}",
        }
        for scores in score_query_kinds(recommender, dataset, cutoff, test_cases, seed=0)
    ]
    print_table("NDCG@10", pl.DataFrame(rows))
    print_table(
        "One guest's query", time_queries(recommender, events.filter(pl.col("date") >= cutoff))
    )


def time_queries(recommender: Recommender, events: pl.DataFrame) -> pl.DataFrame:
    """Return the median CPU time of a query without activity, and with a guest's next events."""
    recommender.warm_up()
    events = events.filter(pl.col("guest_id").is_in(recommender.guests().implode()))
    sessions = events.partition_by("guest_id", as_dict=True, include_key=False)
    milliseconds: dict[str, list[float]] = {"Nightly": [], "In session": []}
    for (guest_id,), session in list(sessions.items())[:TIMED_GUEST_COUNT]:
        activities = None, session.head(TIMED_EVENT_COUNT).to_dicts()
        for times, activity in zip(milliseconds.values(), activities, strict=True):
            start = time.process_time()
            recommender.recommend(guest_id, activity=activity)
            times.append(1000 * (time.process_time() - start))
    return pl.DataFrame({"Query": list(milliseconds), "CPU ms": map(median, milliseconds.values())})


if __name__ == "__main__":
    main()
