"""An ascending-price auction that assigns capacity-limited listings to guests by utility.

Each listing's price rises until its bids no longer exceed its capacity. The remaining bids
have the largest utility margin over their guests' next-best candidates.
"""

import numpy as np

MAX_PRICE_ROUNDS = 40
# Once at most this fraction of the bids exceeds capacity, rejecting them loses little utility.
MAX_EXCESS_BID_FRACTION = 0.01
NO_BID = -1


def run_auction(
    listing_indices: np.ndarray, utilities: np.ndarray, demands: np.ndarray, capacities: np.ndarray
) -> np.ndarray:
    """Return a mask, in the shape of `listing_indices`, of the candidates that each guest wins.

    Args:
        listing_indices: The candidates, with shape (guests, candidates).
        utilities: The utility of each candidate to its guest. 0 marks an empty slot.
        demands: The maximum number of listings per guest. An outbid guest may win fewer.
        capacities: By listing index, the maximum number of guests.
    """
    utilities = utilities.astype(np.float64)
    prices = np.zeros(len(capacities))
    max_bid_count = min(demands.max(initial=0), listing_indices.shape[1])
    bid_shape = (len(listing_indices), max_bid_count)
    bid_columns = np.zeros(bid_shape, np.int64)
    bid_listings = np.zeros(bid_shape, np.int64)
    margins = np.full(bid_shape, NO_BID, np.float64)
    bidders = np.flatnonzero(demands)
    remaining_rounds = MAX_PRICE_ROUNDS
    while True:
        net_utilities = utilities[bidders] - prices[listing_indices[bidders]]
        bid_columns[bidders], margins[bidders] = _compute_bids(
            net_utilities, demands[bidders], max_bid_count
        )
        bid_listings[bidders] = listing_indices[bidders[:, None], bid_columns[bidders]]
        is_bid = margins >= 0
        excess_counts = np.bincount(bid_listings[is_bid], minlength=len(capacities)) - capacities
        rows, slots = np.nonzero(is_bid & (excess_counts > 0)[bid_listings])
        if not len(rows):
            break

        # Sort the bids on oversubscribed listings by listing, then by ascending margin.
        listings = bid_listings[rows, slots]
        order = np.lexsort((margins[rows, slots], listings))
        rows, slots, listings = rows[order], slots[order], listings[order]
        ranks_in_listing = np.arange(len(order)) - listings.searchsorted(listings)
        is_excess = ranks_in_listing < excess_counts[listings]
        remaining_rounds -= 1
        if is_excess.sum() <= MAX_EXCESS_BID_FRACTION * is_bid.sum():
            remaining_rounds = 0

        if remaining_rounds > 0:
            # Raise each price by just over the margin of its highest excess bid.
            is_marginal = ranks_in_listing == excess_counts[listings] - 1
            increments = margins[rows[is_marginal], slots[is_marginal]] * (1 + 1e-6) + 1e-15
            prices[listings[is_marginal]] += increments
            bidders = np.unique(rows)
        else:
            # Prices are final. Reject the excess bids, whose guests bid on other candidates.
            rows, slots = rows[is_excess], slots[is_excess]
            utilities[rows, bid_columns[rows, slots]] = 0
            bidders = np.unique(rows)
    is_won = np.zeros(listing_indices.shape, bool)
    is_won[is_bid.nonzero()[0], bid_columns[is_bid]] = True
    return is_won


def _compute_bids(
    net_utilities: np.ndarray, demands: np.ndarray, max_bid_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of each guest's best candidates, and the margin of each or `NO_BID`.

    A margin is the net utility above that of the best candidate on which the guest does not bid.
    """
    rows = np.arange(len(net_utilities))[:, None]
    order = np.argsort(-net_utilities, axis=1)[:, : max_bid_count + 1]
    # The last column is the option of leaving a slot empty.
    top_utilities = np.column_stack([net_utilities[rows, order].clip(min=0), np.zeros(len(rows))])
    bid_utilities = top_utilities[:, :max_bid_count]
    runner_up_utilities = top_utilities[rows, demands[:, None].clip(max=max_bid_count)]
    is_bid = (np.arange(max_bid_count) < demands[:, None]) & (bid_utilities > 0)
    return order[:, :max_bid_count], np.where(is_bid, bid_utilities - runner_up_utilities, NO_BID)
