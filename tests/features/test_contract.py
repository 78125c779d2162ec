"""Every built-in signal passes `check_signal`, which detects each kind of violation."""

import json
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

from revue_core import RevueError
from revue_core.features.contract import check_signal
from revue_core.features.guest_histories import build_histories
from revue_core.features.leak_trials import add_sample_trips
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.query_context import QueryContext
from revue_core.features.settings import PairSettings
from revue_core.features.signals import BUILT_IN_SIGNALS, Reason
from revue_core.features.timeline import Timeline


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_built_in_signal_satisfies_the_contract(name, full_dataset, demo_dataset):
    check_signal(name, full_dataset)
    check_signal(name, demo_dataset)


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_built_in_signal_has_non_constant_features_and_json_safe_reasons(name, full_dataset):
    guests_by_stay_count = np.argsort(-np.diff(full_dataset.guest_offsets))
    guest_indices = guests_by_stay_count[:1500:10]
    guest_count = len(guest_indices)
    as_of_days = np.full(guest_count, full_dataset.as_of_day)
    events = build_histories(full_dataset, guest_indices, as_of_days).events
    moments = np.full(guest_count, np.nan)
    np.fmax.at(moments, events.segment_ids, events.timestamps)
    moments[::2] = np.nan
    context = replace(QueryContext.create_unknown(guest_count), moments=moments)
    histories = add_sample_trips(build_histories(full_dataset, guest_indices, as_of_days, context))
    rng = np.random.default_rng(0)
    candidates = rng.integers(full_dataset.listing_count, size=(guest_count, 100))
    extractor = PairFeatureExtractor(full_dataset, PairSettings(signals=(name,)))

    features = extractor(histories, candidates, affinity=rng.random(candidates.shape))
    assert (features.std(axis=(0, 1)) > 0).all()

    lifts = {name: np.ones((guest_count, 20))}
    for explanations in extractor.explain(histories, candidates[:, :20], lifts):
        assert len(explanations) <= 1
        values = [explanation.values for explanation in explanations]
        assert json.loads(json.dumps(values, allow_nan=False)) == values


@dataclass(frozen=True)
class ValidSignal:
    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}

    def features(self, pairs):
        yield "stays", self.compute_values(pairs)

    def compute_values(self, pairs):
        return pairs.city.reviews.before(pairs.rows, pairs.days).total()

    def reasons(self, pairs):
        return []


class LeaksFutureStays(ValidSignal):
    def compute_values(self, pairs):
        dataset = pairs.city
        stay_counts = np.bincount(dataset.stay_listing_indices, minlength=dataset.listing_count)
        return stay_counts[pairs.rows]


class LeaksStarsBeforeCheckOut(ValidSignal):
    def compute_values(self, pairs):
        return pairs.mean(np.nan_to_num(pairs.histories.numbers("stars"))[:, None])


class LeaksLaterEventsOfTheDay(ValidSignal):
    """Counts a listing's events on the whole day of an in-session query."""

    def compute_values(self, pairs):
        events = pairs.city.event_records
        is_in_session = pairs.histories.context.is_in_session[:, None]
        timeline = Timeline(events.listing_indices, events.days)
        return timeline.before(pairs.rows, pairs.days + is_in_session).total()


class SubtractsBatchMean(ValidSignal):
    def compute_values(self, pairs):
        values = super().compute_values(pairs)
        return values - values.mean()


class YieldsNanWithoutStays(ValidSignal):
    def compute_values(self, pairs):
        return np.where(pairs.has_no_stays, np.nan, 1)


class MisspellsStartWeight(ValidSignal):
    start_weights: ClassVar[dict[str, float]] = {"stayz": 1.0}


class MisspellsTemplateField(ValidSignal):
    def reasons(self, pairs):
        yield Reason("busy", "{cuont} stays", values={"count": 1})


@pytest.mark.parametrize(
    ("signal_class", "message"),
    [
        (LeaksFutureStays, "leaks data"),
        (LeaksStarsBeforeCheckOut, "leaks data"),
        (LeaksLaterEventsOfTheDay, "leaks data: it reads rows later than the query's moment"),
        (SubtractsBatchMean, "other pairs"),
        (YieldsNanWithoutStays, "non-finite"),
        (MisspellsStartWeight, "stayz"),
        (MisspellsTemplateField, "cuont"),
    ],
)
def test_error_names_the_violated_invariant(signal_class, message, full_dataset):
    check_signal(f"{__name__}:ValidSignal", full_dataset)
    with pytest.raises(RevueError, match=message):
        check_signal(f"{__name__}:{signal_class.__name__}", full_dataset)
