"""Collaborative-filtering vectors of listings, from a truncated SVD of the guest-listing matrix.

Learning these vectors by gradient descent on the training examples yields a third of the gain,
because most interactions are not the label of any example.
"""

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import normalise_rows

# Added to the interaction count of every guest and listing. A listing's vector has norm 0.5 after
# this many interactions.
INTERACTION_PSEUDO_COUNT = 5
POWER_ITERATIONS = 6
OVERSAMPLING_DIMS = 8


def assign_time_buckets(days: np.ndarray, bucket_count: int) -> tuple[list[int], np.ndarray]:
    """Split `days` at their quantiles. Return each bucket's first day, and each day's bucket.

    An example is scored with the collaborative vectors as of its bucket's first day, because later
    vectors would leak its label.
    """
    if not len(days):
        return [], days
    first_days = np.quantile(days, np.arange(bucket_count) / bucket_count, method="lower")
    return first_days.tolist(), first_days.searchsorted(days, "right") - 1


def compute_collaborative_vectors(
    dataset: InteractionDataset, dim: int, as_of_day: int
) -> np.ndarray:
    """Return a vector per listing, from the first visits before `as_of_day`.

    Guests with fewer than two listings are excluded. A listing with no remaining guest gets zeros.
    """
    stay_guests = dataset.stay_guest_indices
    keep_mask = dataset.stay_is_first_visit & (dataset.stay_days < as_of_day)
    keep_mask &= dataset.stay_is_dated & ~dataset.is_placeholder[stay_guests]
    guest_degrees = np.bincount(stay_guests, keep_mask)[stay_guests]
    keep_mask &= guest_degrees > 1
    vectors = np.zeros((dataset.listing_count, dim), np.float32)
    if not keep_mask.any():
        return vectors

    _, matrix_rows = np.unique(stay_guests[keep_mask], return_inverse=True)
    listing_indices, matrix_columns, listing_degrees = np.unique(
        dataset.stay_listing_indices[keep_mask], return_inverse=True, return_counts=True
    )
    smoothed_guest_degrees = guest_degrees[keep_mask] + INTERACTION_PSEUDO_COUNT
    smoothed_listing_degrees = listing_degrees + INTERACTION_PSEUDO_COUNT
    weights = (smoothed_guest_degrees * smoothed_listing_degrees[matrix_columns]) ** -0.5
    matrix = csr_array((weights, (matrix_rows, matrix_columns)), dtype=np.float32)
    # The first singular vector only encodes popularity, which the popularity score models better.
    factors = _compute_truncated_svd(matrix, dim + 1)[:, 1:]
    norms = listing_degrees / smoothed_listing_degrees
    vectors[listing_indices, : factors.shape[1]] = normalise_rows(factors) * norms[:, None]
    return vectors


def _compute_truncated_svd(matrix: csr_array, rank: int) -> np.ndarray:
    """Return the leading right singular vectors times their values, by subspace iteration."""
    shape = matrix.shape[1], rank + OVERSAMPLING_DIMS
    basis = np.random.default_rng(0).random(shape, np.float32) - 0.5
    for iteration in range(POWER_ITERATIONS):
        basis = matrix.T @ (matrix @ basis)
        # QR costs more than an iteration, and skipping every second QR loses little precision.
        if iteration % 2 == 1:
            basis = qr(basis, mode="economic", check_finite=False)[0]
    projected = matrix @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    singular_values = np.sqrt(eigenvalues.clip(min=0))
    ascending_factors = basis @ (eigenvectors * singular_values)
    return ascending_factors[:, ::-1][:, :rank]
