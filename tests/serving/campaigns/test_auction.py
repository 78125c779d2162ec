import numpy as np
from scipy.optimize import linear_sum_assignment

from revue_core.serving.campaigns.auction import run_auction


def test_auction_reaches_99_percent_of_optimal_utility():
    rng = np.random.default_rng(0)
    guest_count = 300
    listing_count = 40
    capacity = 10
    logits = rng.normal(size=(guest_count, listing_count)) + 2 * rng.normal(size=listing_count)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    utilities = probabilities * rng.random((guest_count, 1))

    is_won = run_auction(
        listing_indices=np.tile(np.arange(listing_count), (guest_count, 1)),
        utilities=utilities,
        demands=np.ones(guest_count, int),
        capacities=np.full(listing_count, capacity),
    )

    assert (is_won.sum(axis=1) <= 1).all()
    assert (is_won.sum(axis=0) <= capacity).all()
    # One column per unit of capacity turns the problem into a linear assignment.
    unit_utilities = utilities.repeat(capacity, axis=1)
    optimal_utility = unit_utilities[linear_sum_assignment(unit_utilities, maximize=True)].sum()
    assert utilities[is_won].sum() > 0.99 * optimal_utility
