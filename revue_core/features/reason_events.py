"""Reasons that cite a guest's events, worded by what the event's kind means."""

import numpy as np

from revue_core.features.event_actions import ACTION_PATTERNS, find_action
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_criteria import RECENT_WINDOW_DAYS, compute_near_km, is_alike
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Pairs, Reasons, find_segment_maxima


def explain_events(pairs: Pairs) -> Reasons:
    """Yield the reasons that relate each candidate to one of the guest's recent events."""
    dataset = pairs.city
    events = pairs.histories.events
    if not len(events.record_indices):
        return
    kinds = np.array(dataset.event_kinds)[events.kind_indices]
    action_ranks = dataset.derived(_rank_actions)[events.kind_indices]
    actions = np.array(["", *reversed(ACTION_PATTERNS)])[action_ranks]
    priorities = (action_ranks * (events.age_days <= RECENT_WINDOW_DAYS))[:, None]

    candidates = pairs.rows[events.segment_ids]
    cited = events.listing_indices[:, None]
    is_same = candidates == cited
    is_similar = is_alike(dataset, candidates, cited) & ~is_same
    is_near = np.isfinite(compute_near_km(dataset, candidates, cited)) & ~is_same
    for code, template, is_match in (
        ("own_event", "you {action} this place", is_same),
        ("like_events", "similar in kind and size to a place that you {action}", is_similar),
        ("near_events", "near a place that you {action}", is_near),
    ):
        positions, best_priorities = find_segment_maxima(events, is_match * priorities)
        values = {"kind": kinds[positions], "action": actions[positions]}
        yield Reason(code, template, best_priorities > 0, values)


def _rank_actions(dataset: InteractionDataset) -> np.ndarray:
    """Per event kind: the rank of its action by intent, from 1, or 0 if it is never cited."""
    actions = [None, *reversed(ACTION_PATTERNS)]
    return np.array([actions.index(find_action(kind)) for kind in dataset.event_kinds], np.int64)
