"""Fixed listing encodings whose dot product measures proximity, a shared host or similarity.

A few thousand examples suffice to learn the weight of each encoding, but not to learn the
encodings themselves.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from revue_core.data.columns import HOST_ID, LATITUDE, LONGITUDE
from revue_core.features.geography import project_to_km
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import normalise_rows
from revue_core.retrieval.settings import TowerSettings

POSITION_BAND_COUNT = 3
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# The frequency for numeric features. It is low enough that the cosine of two values' difference
# decreases monotonically over their typical range.
RADIANS_PER_STD = 0.9
TOP_CATEGORY_COUNT = 4
# Below 1, because one attribute is less informative than the host or the position.
ATTRIBUTE_ENCODING_NORM = 0.6


@dataclass(frozen=True, repr=False)
class EncodingBasis:
    """The statistics of a catalogue that define its encodings. A refresh keeps them fixed."""

    centre: tuple[float, float]
    scale_range_km: tuple[float, float]
    host_ids: tuple[str, ...]
    """A host's position selects its random vector."""
    top_codes: dict[str, list[int]]
    """Per single-valued sparse column: the codes of its most frequent categories."""
    group_names: tuple[str, ...] = ()
    """The groups of columns that the listing tower has a gain for."""

    def add_hosts(self, dataset: InteractionDataset) -> EncodingBasis:
        """Append the new hosts of `dataset`, so that every other host keeps its vector."""
        host_ids = dataset.features.catalogue[HOST_ID].drop_nulls().unique().sort().cast(pl.String)
        return replace(self, host_ids=tuple(dict.fromkeys([*self.host_ids, *host_ids])))


def fit_encoding_basis(dataset: InteractionDataset, settings: TowerSettings) -> EncodingBasis:
    """Return the basis of the towers that are trained on `dataset`."""
    scale_range_km = dataset.short_distance_km, dataset.long_distance_km
    top_codes = {
        name: _find_top_codes(codes) for name, codes in dataset.features.category_codes.items()
    }
    basis = EncodingBasis(dataset.centre, scale_range_km, (), top_codes).add_hosts(dataset)
    groups = _encode_groups(dataset, settings, basis)
    # Drop constant groups, such as the price in a source without prices: they add no information.
    names = tuple(name for name, group in groups.items() if (group != group[0]).any())
    return replace(basis, group_names=names)


def compute_fixed_encodings(
    dataset: InteractionDataset, settings: TowerSettings, basis: EncodingBasis | None = None
) -> tuple[np.ndarray, dict[str, int]]:
    """Return a row per listing, and the width of each named group of columns.

    The listing tower learns one gain per group. By default, `basis` is fitted to `dataset`.
    """
    basis = basis or fit_encoding_basis(dataset, settings)
    all_groups = _encode_groups(dataset, settings, basis)
    groups = {name: all_groups[name] for name in basis.group_names}
    no_columns = np.empty((dataset.listing_count, 0))
    encodings = np.hstack([no_columns, *groups.values()], dtype=np.float32)
    return encodings, {name: group.shape[1] for name, group in groups.items()}


def _encode_groups(
    dataset: InteractionDataset, settings: TowerSettings, basis: EncodingBasis
) -> dict[str, np.ndarray]:
    groups: dict[str, np.ndarray] = {}
    if settings.fourier_frequencies:
        bands = _encode_positions(dataset, basis, settings.fourier_frequencies)
        groups |= {f"position_{number}": band for number, band in enumerate(bands)}
    if settings.host_dim:
        groups["host"] = _encode_hosts(dataset, basis, settings.host_dim, settings.seed)
    if settings.likeness:
        for name, z_scores in dataset.features.numeric_features.items():
            phases = RADIANS_PER_STD * z_scores[:, None]
            groups[f"like_{name}"] = ATTRIBUTE_ENCODING_NORM * _compute_fourier_features(phases)
        for name, codes in dataset.features.category_codes.items():
            one_hot = codes[:, None] == basis.top_codes[name]
            groups[f"same_{name}"] = ATTRIBUTE_ENCODING_NORM * one_hot
    return groups


def _encode_positions(
    dataset: InteractionDataset, basis: EncodingBasis, frequency_count: int
) -> list[np.ndarray]:
    """Return Fourier features of the position, in bands of similar frequency.

    The length scales are log-spaced from street to market size, so the dot product of two
    encodings approximates minus the log distance.
    """
    directions = np.exp(1j * GOLDEN_ANGLE * np.arange(frequency_count))
    frequencies = directions / np.geomspace(*basis.scale_range_km, frequency_count)
    latitude, longitude = dataset.features.catalogue.select(LATITUDE, LONGITUDE).cast(pl.Float64)
    position_km = project_to_km(latitude.to_numpy(), longitude.to_numpy(), basis.centre)
    phases = (position_km[:, None] * frequencies).real
    bands = np.array_split(phases, min(POSITION_BAND_COUNT, frequency_count), axis=1)
    return [_compute_fourier_features(band) * dataset.has_coordinates[:, None] for band in bands]


def _encode_hosts(
    dataset: InteractionDataset, basis: EncodingBasis, dim: int, seed: int
) -> np.ndarray:
    """Return a random unit vector per listing, which the listings of one host share."""
    host_count = len(basis.host_ids)
    host_ids = dataset.features.catalogue[HOST_ID].cast(pl.String)
    host_indices = host_ids.cast(pl.Enum(basis.host_ids)).to_physical().cast(pl.Int64)
    host_vectors = np.random.default_rng(seed).standard_normal((host_count + 1, dim))
    vectors = normalise_rows(host_vectors)[host_indices.fill_null(host_count).to_numpy()]
    # The vector of a host with one listing would match no other listing, and only add noise.
    has_multi_listing_host = dataset.log_host_size > 0
    return vectors * has_multi_listing_host[:, None]


def _compute_fourier_features(phases: np.ndarray) -> np.ndarray:
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.sqrt(phases.shape[1])


def _find_top_codes(codes: np.ndarray) -> list[int]:
    """Return the most frequent categories, which are one-hot encoded. All others get zeros."""
    counts = np.bincount(codes[codes >= 0], minlength=TOP_CATEGORY_COUNT)
    return np.argsort(-counts, kind="stable")[:TOP_CATEGORY_COUNT].tolist()
