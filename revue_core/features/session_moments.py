"""The moments at which in-session training examples are queried.

A booking has up to two: the guest's last interaction before it, and their last one before they
first saw the booked listing. The first teaches the choice among the viewed listings, and the second
which listing to show next.
"""

from typing import NamedTuple

import numpy as np

from revue_core.features.event_log import EventLog, build_event_log
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import END_OF_DAY_SECONDS, SECONDS_PER_DAY
from revue_core.features.timeline import DAY_BITS, make_sort_keys

# A session may cross midnight, so its events are dated on one day or on the day before.
MAX_SESSION_DAYS = 1
# A longer interval between two events ends a visit.
MAX_VISIT_GAP_SECONDS = 1800
# The resolution of timestamps, in seconds.
TICK_SECONDS = 1e-6


class SessionMoments(NamedTuple):
    """Parallel arrays with one element per example."""

    stay_indices: np.ndarray
    """The target stay."""
    as_of_days: np.ndarray
    moments: np.ndarray
    """The timestamp of the latest interaction that the query has."""
    is_discovery: np.ndarray
    """Whether the query precedes the guest's first event at the target, instead of the booking."""


def find_session_moments(dataset: InteractionDataset, max_lead_days: int) -> SessionMoments:
    """Find the in-session queries of each first visit, in the order of the visits' dates.

    Args:
        dataset: The market's interactions. It must have events.
        max_lead_days: The maximum number of days from a query to its target stay.
    """
    log = build_event_log(dataset)
    stay_indices = np.flatnonzero(
        dataset.stay_is_first_visit
        & dataset.stay_is_dated
        & dataset.has_coordinates[dataset.stay_listing_indices]
        & ~dataset.is_placeholder[dataset.stay_guest_indices]
    )
    stay_days = dataset.stay_days[stay_indices]
    first_contacts, same_day_contacts, second_contacts = _find_contacts(dataset, log, stay_indices)

    # Without a booking time, any event of that day may follow the booking. The query ends with the
    # visit in which the guest saw the booked listing, but before their second event at it, which
    # may be the confirmation. If it ended at the first, only the last view would ever be a target.
    last_positions = _find_visit_ends(log, same_day_contacts)
    last_positions = np.minimum(last_positions, second_contacts - 1)
    booking_times = dataset.stay_records.timestamps[stay_indices]
    day_starts = stay_days * float(SECONDS_PER_DAY)
    proxies = np.where(same_day_contacts >= 0, log.timestamps[last_positions], day_starts)
    is_untimed = booking_times == day_starts + END_OF_DAY_SECONDS
    booking_times = np.where(is_untimed, proxies + TICK_SECONDS, booking_times).clip(
        max=booking_times
    )

    was_viewed = (first_contacts >= 0) & (log.timestamps[first_contacts] < booking_times)
    first_contacts = first_contacts[was_viewed]
    is_discovery = np.arange(len(stay_indices) + len(first_contacts)) >= len(stay_indices)
    stay_indices = np.concatenate([stay_indices, stay_indices[was_viewed]])
    is_in_session, as_of_days, moments = _find_preceding_moments(
        dataset,
        log,
        stay_indices,
        end_days=np.concatenate([stay_days, log.days[first_contacts]]),
        end_times=np.concatenate([booking_times, log.timestamps[first_contacts]]),
    )
    target_days = dataset.stay_days[stay_indices]
    order = np.lexsort((stay_indices, target_days))
    order = order[(is_in_session & (target_days - as_of_days <= max_lead_days))[order]]
    return SessionMoments(
        stay_indices[order], as_of_days[order], moments[order], is_discovery[order]
    )


def _find_contacts(
    dataset: InteractionDataset, log: EventLog, stay_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the guest's first event at each stay's listing, and the first two on the stay's date.

    Returns:
        Three arrays of positions in `log`. Where there is no such event, the first two have -1,
        and the third has the length of `log`.
    """
    listing_count = dataset.listing_count
    sort_keys = make_sort_keys(log.guest_indices * listing_count + log.listing_indices, log.days)
    order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[order]
    pair_keys = dataset.stay_guest_indices * listing_count + dataset.stay_listing_indices
    pair_keys = pair_keys[stay_indices]
    stay_keys = make_sort_keys(pair_keys, dataset.stay_days[stay_indices])
    first = sort_keys.searchsorted(make_sort_keys(pair_keys, 0)).clip(max=len(order) - 1)
    same_day = sort_keys.searchsorted(stay_keys)
    same_day_counts = sort_keys.searchsorted(stay_keys, side="right") - same_day
    return (
        np.where(sort_keys[first] >> DAY_BITS == pair_keys, order[first], -1),
        np.where(same_day_counts > 0, order.take(same_day, mode="clip"), -1),
        np.where(same_day_counts > 1, order.take(same_day + 1, mode="clip"), len(order)),
    )


def _find_visit_ends(log: EventLog, positions: np.ndarray) -> np.ndarray:
    """Return the position in `log` of the last event of the visit at each of `positions`."""
    is_last = (
        (np.diff(log.guest_indices) != 0)
        | (np.diff(log.days) != 0)
        | (np.diff(log.timestamps) > MAX_VISIT_GAP_SECONDS)
    )
    end_positions = np.flatnonzero(np.append(is_last, True))
    return end_positions[end_positions.searchsorted(positions)]


def _find_preceding_moments(
    dataset: InteractionDataset,
    log: EventLog,
    stay_indices: np.ndarray,
    end_days: np.ndarray,
    end_times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the last interaction of each stay's guest before `end_times`.

    Returns:
        Whether the guest has a recent event then, and the interaction's day and timestamp.
    """
    guest_indices = dataset.stay_guest_indices[stay_indices]
    # Complex numbers sort by their real part, and then by their imaginary part.
    sort_keys = np.maximum.accumulate(log.guest_indices + 1j * log.timestamps)
    positions = sort_keys.searchsorted(guest_indices + 1j * end_times) - 1
    has_event = (positions >= 0) & (log.guest_indices[positions] == guest_indices)
    as_of_days, moments = log.days[positions], sort_keys[positions].imag
    is_in_session = has_event & (end_days - as_of_days <= MAX_SESSION_DAYS)

    # The last interaction may be another booking.
    stays = dataset.stay_records
    stay_counts = stays.count_until(guest_indices, end_times - TICK_SECONDS)
    last_stays = stays.offsets[guest_indices] + stay_counts - 1
    is_after_stay = (stay_counts > 0) & (stays.timestamps[last_stays] > moments)
    as_of_days = np.where(is_after_stay, stays.days[last_stays], as_of_days)
    moments = np.where(is_after_stay, stays.timestamps[last_stays], moments)
    as_of_days = np.minimum(as_of_days, dataset.stay_days[stay_indices])
    return is_in_session, as_of_days, moments
