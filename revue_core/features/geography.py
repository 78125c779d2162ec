"""Projection of a market's coordinates onto a plane, in kilometres."""

import numpy as np

KM_PER_DEGREE = 111.2
SAMPLE_PAIR_COUNT = 200_000


def find_centre(latitude: np.ndarray, longitude: np.ndarray) -> tuple[float, float]:
    """Return the median latitude and longitude."""
    # Relative to one listing, so that a market can span the antimeridian.
    east = (longitude - longitude[0] + 180) % 360 - 180
    return float(np.median(latitude)), float(longitude[0] + np.median(east))


def project_to_km(
    latitude: np.ndarray, longitude: np.ndarray, centre: tuple[float, float]
) -> np.ndarray:
    """Apply an equirectangular projection around `centre`. A missing coordinate gives 0.

    Returns:
        Complex positions, `east + 1j * north`, so that `abs(a - b)` is a distance.
    """
    centre_latitude, centre_longitude = centre
    east = ((longitude - centre_longitude + 180) % 360 - 180) * np.cos(np.radians(centre_latitude))
    positions = (east + 1j * (latitude - centre_latitude)) * KM_PER_DEGREE
    return np.where(np.isfinite(positions), positions, 0).astype(np.complex64)


def sample_distances(positions: np.ndarray, same_address_km: float) -> np.ndarray:
    """Sample the distances above `same_address_km` between random pairs of `positions`.

    The result is sorted. It always includes 1 km, so it is not empty if all share one address.
    """
    rng = np.random.default_rng(0)
    first, second = positions[rng.integers(len(positions), size=(2, SAMPLE_PAIR_COUNT))]
    distances = np.abs(first - second).astype(np.float64)
    return np.sort(np.concatenate([distances[distances > same_address_km], [1.0]]))
