"""Select each pair's top reasons by the signals' score contributions, and render them."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import cache
from typing import Any

import numpy as np

from revue_core.data.columns import CHECK_IN, NAME
from revue_core.features.reason_types import Explanation, Reason, format_distance
from revue_core.features.signals.protocol import Pairs, Signal

MAX_REASONS = 3
MIN_LIFT = 0.1
EPOCH = date(1970, 1, 1)
NO_STAY = -1

type Citation = tuple[dict[str, Any], dict[str, str]]
"""A cited stay's entries for `Explanation.values`, and its phrases for the template."""


def explain_pairs(
    pairs: Pairs, lifts: Sequence[tuple[Signal, np.ndarray]]
) -> list[list[Explanation]]:
    """Explain each pair with up to `MAX_REASONS` reasons, strongest first.

    Args:
        pairs: The pairs to explain.
        lifts: Signals, each with its contribution to the scores, of shape (guests, candidates).

    Returns:
        One list per pair, in row-major order. It is empty if no reason holds.
    """
    reasons, attributions = _attribute_lifts(pairs, lifts)
    citation_cache: dict[int, Citation] = {}
    renderers = [_make_renderer(pairs, reason, citation_cache) for reason in reasons]
    matrix = np.array(attributions).reshape(len(reasons), pairs.rows.size).T
    reason_indices_by_rank = (-matrix).argsort(axis=1, kind="stable")[:, :MAX_REASONS].T.tolist()
    reason_counts = (matrix > 0).sum(axis=1).tolist()
    return [
        [renderers[indices[pair_index]](pair_index) for indices in reason_indices_by_rank[:count]]
        for pair_index, count in enumerate(reason_counts)
    ]


def _attribute_lifts(
    pairs: Pairs, lifts: Sequence[tuple[Signal, np.ndarray]]
) -> tuple[list[Reason], list[np.ndarray]]:
    """Attribute each signal's lift of a pair to the first of its reasons that holds for the pair.

    Returns:
        The reasons with a non-zero attribution, and each reason's attribution per pair.
    """
    reasons: list[Reason] = []
    attributions: list[np.ndarray] = []
    has_any_stay = len(pairs.is_liked) > 0
    can_cite_all = has_any_stay and pairs.is_liked.all() and pairs.histories.lengths.all()
    for signal, lift in lifts:
        remaining_lift = lift * (lift > MIN_LIFT)
        if not np.count_nonzero(remaining_lift):
            continue
        for reason in signal.reasons(pairs):
            attribution = remaining_lift * reason.holds
            if reason.stay is not None and not can_cite_all:
                # Checking here that the stay is citable covers user-defined signals too.
                if not has_any_stay:
                    continue
                attribution *= pairs.is_liked[reason.stay] & ~pairs.has_no_stays
            remaining_lift = remaining_lift - attribution
            # Two signals can yield the same reason. Merge the duplicates, and sum their lifts.
            for earlier_reason, earlier_attribution in zip(reasons, attributions, strict=True):
                if earlier_reason.code == reason.code:
                    overlap = attribution * (earlier_attribution > 0)
                    earlier_attribution += overlap
                    attribution -= overlap
            if np.count_nonzero(attribution):
                reasons.append(reason)
                attributions.append(attribution)
    return reasons, attributions


def _make_renderer(
    pairs: Pairs, reason: Reason, citation_cache: dict[int, Citation]
) -> Callable[[int], Explanation]:
    """Make a function that renders `reason` for a pair index, memoised by the pair's values."""
    arrays = [*reason.values.values(), NO_STAY if reason.stay is None else reason.stay]
    columns = [_broadcast_to_list(array, pairs.rows) for array in arrays]
    explanation_cache: dict[tuple, Explanation] = {}

    def render_reason(pair_index: int) -> Explanation:
        key = tuple([column[pair_index] for column in columns])
        if key in explanation_cache:
            return explanation_cache[key]
        values = dict(zip(reason.values, key, strict=False))
        stay_position = key[-1]
        phrases = {"distance": format_distance(values["km"])} if "km" in values else {}
        if stay_position >= 0:
            if stay_position not in citation_cache:
                citation_cache[stay_position] = _cite_stay(pairs, stay_position)
            stay_values, stay_phrases = citation_cache[stay_position]
            values |= stay_values
            phrases |= stay_phrases
        text = reason.wording.format_map(values | phrases)
        explanation_cache[key] = Explanation(reason.code, values, text)
        return explanation_cache[key]

    return render_reason


def _cite_stay(pairs: Pairs, stay_position: int) -> Citation:
    features = pairs.city.features
    histories = pairs.histories
    listing_index = int(histories.listing_indices[stay_position])
    # The id is a string, since JavaScript would round a large integer.
    values = {"stay_listing_id": str(features.ids[listing_index]), "stay_date": None}
    if not histories.has_real_dates:
        name = features.catalogue[NAME][listing_index]
        return values, {"stay": f"your stay at {name}" if name else "one of your stays", "when": ""}
    record_index = histories.record_indices[stay_position]
    check_in_day = histories.records.get_numeric_column(CHECK_IN)[record_index]
    # A missing check-in is NaN, for which the comparison is False.
    day = check_in_day if check_in_day > 0 else histories.records.days[record_index]
    values["stay_date"], month_phrase = _format_day(int(day))
    return values, {"stay": f"your stay{month_phrase}", "when": month_phrase}


@cache
def _format_day(day: int) -> tuple[str, str]:
    """Return the ISO date of `day`, and a phrase such as " in June 2024"."""
    stay_date = EPOCH + timedelta(days=day)
    return stay_date.isoformat(), f" in {stay_date:%B %Y}"


def _broadcast_to_list(values: Any, candidates: np.ndarray) -> list[Any]:
    """Broadcast `values` to the shape of `candidates`, as a flat list of Python scalars."""
    array = np.asarray(values)
    if array.size == 1:
        return [array.item()] * candidates.size
    if array.size != candidates.size:
        array = np.broadcast_to(array, candidates.shape)
    return array.ravel().tolist()
