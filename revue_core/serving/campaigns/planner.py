"""Plan lists that jointly satisfy a campaign's rules, and estimate the cost of each rule."""

from math import ceil, floor

import numpy as np
import polars as pl

from revue_core.common.errors import SettingsError
from revue_core.common.logs import log_progress
from revue_core.data import columns as c
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.serving.campaigns.allocator import SlotAllocator
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.ranked_lists import RankedLists, split_into_batches
from revue_core.serving.recommender import Recommender
from revue_core.serving.settings import ExportSettings

RULE_NAMES = ("where", "budget", "new_share", "max_share")
# A larger campaign is split round-robin into groups of guests, each of which gets a proportional
# part of every listing's capacity.
SLOTS_PER_GROUP = 400_000
# Lower bounds for the cost estimate's sample: its guest count, and each listing's capacity in it.
MIN_COST_SAMPLE_SIZE = 2000
MIN_COST_SAMPLE_CAPACITY = 20
NORMALISER_BATCH_SIZE = 250
# Absorbs floating-point error, so that floor(0.29 * 100) is 29.
EPSILON = 1e-9


def plan_campaign(
    recommender: Recommender, guest_ids: pl.Series, settings: ExportSettings
) -> RankedLists:
    """Return one list per guest, shorter than `settings.k` only if the rules require it.

    Raises:
        SettingsError: The rules cannot all be satisfied.
    """
    dataset = recommender.model.city
    guest_count = len(guest_ids)
    eligible_mask = recommender.catalogue.resolve_filter(settings.where).mask
    _check_feasibility(dataset, eligible_mask, guest_count, settings)

    is_cold_start = get_cold_start_mask(dataset)
    lists = RankedLists.create_empty(guest_count, settings.k)
    slots_per_listing = np.zeros(dataset.listing_count, np.int64)
    group_count = ceil(guest_count * settings.k / SLOTS_PER_GROUP)
    cumulative_guest_count = 0
    for group_index in log_progress(range(group_count), "Allocating listings", group_count):
        group = slice(group_index, None, group_count)
        cumulative_guest_count += len(guest_ids[group])
        capacity = _compute_listing_capacity(settings, cumulative_guest_count)
        quota = _compute_cold_start_quota(settings, cumulative_guest_count)
        group_lists = _allocate_slots(
            recommender,
            guest_ids[group],
            settings,
            capacities=capacity - slots_per_listing,
            cold_start_quota=quota - slots_per_listing[is_cold_start].sum(),
            trip=settings.where,
        )
        lists.assign_rows(group, group_lists)
        allocated_indices = group_lists.indices[group_lists.filled_mask]
        slots_per_listing += np.bincount(allocated_indices, minlength=dataset.listing_count)

    slot_count = slots_per_listing.sum()
    cold_start_slot_count = slots_per_listing[is_cold_start].sum()
    if cold_start_slot_count < settings.new_share * slot_count - EPSILON:
        raise SettingsError(
            f"export.new_share={settings.new_share} is infeasible with the other rules, which "
            f"leave only {cold_start_slot_count / slot_count:.1%} of the slots to listings "
            "without a stay."
        )
    return lists


def estimate_rule_costs(
    recommender: Recommender, guest_ids: pl.Series, settings: ExportSettings
) -> dict[str, float]:
    """Return the relative decrease in expected bookings that each active rule causes.

    A rule's cost is incremental to the rules before it in `RULE_NAMES`. Expected bookings are the
    model's own predictions, on an evenly spaced sample of `guest_ids`.
    """
    # These two fields add listings, so they belong to the baseline and are not costs.
    baseline_fields = settings.where.model_dump(include={"include_stayed", "include_unbookable"})
    baseline = ExportSettings(where=Filter(**baseline_fields))
    rules = [name for name in RULE_NAMES if getattr(settings, name) != getattr(baseline, name)]
    if not (rules and len(guest_ids) and recommender.guest_loader.is_personalised):
        return {}

    scorer = recommender.scorer
    min_size_for_capacity = ceil(MIN_COST_SAMPLE_CAPACITY / (settings.max_share or 1))
    sample_size = max(MIN_COST_SAMPLE_SIZE, min_size_for_capacity)
    sample = guest_ids[:: ceil(len(guest_ids) / sample_size)]
    sample_indices = scorer.dataset.guest_ids.get_indices(sample)
    return_probabilities = scorer.predict_return_probabilities(sample_indices)
    guest_batches = (
        GuestBatch.from_indices(scorer.dataset, sample_indices[batch]).with_trip(settings.where)
        for batch in split_into_batches(len(sample), NORMALISER_BATCH_SIZE)
    )
    log_normalisers = np.concatenate(
        [scorer.estimate_log_normalisers(guests, include_boost=False) for guests in guest_batches]
    )

    def estimate_bookings(disabled_rules: list[str]) -> float:
        overrides = {name: getattr(baseline, name) for name in disabled_rules}
        relaxed_settings = settings.model_copy(update=overrides)
        capacity = ceil((relaxed_settings.max_share or 1) * len(sample))
        lists = _allocate_slots(
            recommender,
            sample,
            relaxed_settings,
            capacities=np.full(scorer.dataset.listing_count, capacity),
            cold_start_quota=_compute_cold_start_quota(relaxed_settings, len(sample)),
            trip=settings.where,
        )
        boosts = scorer.cold_start_boosts[lists.indices] + scorer.rule_offsets[lists.indices]
        unboosted_scores = lists.scores - boosts
        choice_probabilities = np.exp(unboosted_scores - log_normalisers[:, None]).clip(max=1)
        return float(return_probabilities @ choice_probabilities.sum(axis=1))

    bookings = [estimate_bookings(rules[enabled_count:]) for enabled_count in range(len(rules) + 1)]
    costs = np.subtract(bookings[:-1], bookings[1:]) / max(bookings[0], EPSILON)
    return {name: round(float(cost), 4) for name, cost in zip(rules, costs, strict=True)}


def get_cold_start_mask(dataset: InteractionDataset) -> np.ndarray:
    """Return a mask of the listings without a stay."""
    return np.bincount(dataset.stay_listing_indices, minlength=dataset.listing_count) == 0


def _compute_median_prices(dataset: InteractionDataset) -> np.ndarray:
    """Return each guest's median price, or NaN. `price_paid` defaults to the listing's price."""
    stay_prices = dataset.features.catalogue[c.PRICE].gather(dataset.stay_listing_indices)
    if c.PRICE_PAID in dataset.stays:
        stay_prices = dataset.stays[c.PRICE_PAID].cast(pl.Float64).fill_null(stay_prices)
    stays = pl.DataFrame({"guest_index": dataset.stay_guest_indices, c.PRICE: stay_prices})
    medians = stays.filter(pl.col(c.PRICE) > 0).group_by("guest_index").median()
    prices = np.full(len(dataset.guest_ids) + 1, np.nan)  # The last is for `UNKNOWN_INDEX`.
    prices[medians["guest_index"].to_numpy()] = medians[c.PRICE].to_numpy()
    return prices


def _allocate_slots(
    recommender: Recommender,
    guest_ids: pl.Series,
    settings: ExportSettings,
    capacities: np.ndarray,
    cold_start_quota: int,
    trip: Filter,
) -> RankedLists:
    """Allocate under `settings`, with scores for the dates and party size of `trip`."""
    dataset = recommender.model.city
    guest_indices = dataset.guest_ids.get_indices(guest_ids)
    _, guests = recommender.guest_loader.load_guests(guest_ids, trip)
    return_probabilities = recommender.scorer.predict_return_probabilities(guest_indices)
    resolved_filter = recommender.catalogue.resolve_filter(settings.where)
    price_ranges = np.full((len(guest_ids), 2), np.nan)
    if settings.budget:
        median_prices = dataset.derived(_compute_median_prices)[guest_indices]
        price_ranges = np.outer(median_prices, [1 - settings.budget, 1 + settings.budget])
    allocator = SlotAllocator(
        recommender.scorer,
        resolved_filter,
        guests,
        return_probabilities,
        settings.k,
        price_ranges,
        capacities,
    )
    allocator.allocate_cold_start_slots(get_cold_start_mask(dataset), cold_start_quota)
    return allocator.allocate_remaining_slots()


def _compute_listing_capacity(settings: ExportSettings, guest_count: int) -> int:
    """Return the maximum number of lists, out of `guest_count`, that may contain one listing."""
    return floor((settings.max_share or 1) * guest_count + EPSILON)


def _compute_cold_start_quota(settings: ExportSettings, guest_count: int) -> int:
    """Return the minimum number of slots for cold-start listings in `guest_count` lists."""
    return ceil(settings.new_share * guest_count * settings.k - EPSILON)


def _check_feasibility(
    dataset: InteractionDataset,
    eligible_mask: np.ndarray,
    guest_count: int,
    settings: ExportSettings,
) -> None:
    """Raise `SettingsError` if there are too few eligible listings to satisfy `settings`."""
    eligible_count = eligible_mask.sum()
    cold_start_count = (eligible_mask & get_cold_start_mask(dataset)).sum()
    capacity = _compute_listing_capacity(settings, guest_count)
    list_length = min(settings.k, eligible_count)
    if settings.budget and not dataset.features.catalogue[c.PRICE].filter(eligible_mask).count():
        raise SettingsError(
            f"export.budget={settings.budget} requires prices, but all eligible prices are null."
        )
    if settings.max_share and eligible_count * capacity < guest_count * list_length:
        raise SettingsError(
            f"export.max_share={settings.max_share} is infeasible: {eligible_count:,} eligible "
            f"listings, at {capacity:,} guests each, do not fill {guest_count:,} lists of "
            f"{settings.k}. Increase it, decrease export.k or relax export.where."
        )
    if cold_start_count * capacity < settings.new_share * guest_count * list_length - EPSILON:
        quota = _compute_cold_start_quota(settings, guest_count)
        raise SettingsError(
            f"export.new_share={settings.new_share} is infeasible: {cold_start_count:,} eligible "
            f"listings without a stay, at {capacity:,} guests each, do not fill {quota:,} slots."
        )
