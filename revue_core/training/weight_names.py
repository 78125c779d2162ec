"""Translate between the stored names of weights and their torch attribute paths.

Stored names never change. After renaming a torch attribute, update its value in
`WEIGHT_ATTRIBUTES`; until then, exporting and loading weights raise.
"""

from collections.abc import Mapping

# Maps each segment of a weight's dotted stored name to its torch attribute.
WEIGHT_ATTRIBUTES = {
    # Shared layers.
    "tables": "tables",
    "collection": "collection",
    "dense_norm": "dense_norm",
    "layers": "layers",
    # The two-tower model.
    "listing": "listing_tower",
    "guest": "guest_tower",
    "demand_weights": "popularity_weights",
    "inputs": "inputs",
    "collaborative": "collaborative",
    "log_gains": "log_gains",
    "ids": "id_embedding",
    "per_log_age": "log_age_coefficient",
    "per_star": "stars_coefficient",
    "log_doubt": "log_smoothing",
    "event_log_weights": "event_log_weights",
    "event_log_half_lives": "event_log_half_lives",
    "session_log_weight": "session_log_weight",
    "session_rank_coefficient": "session_rank_coefficient",
    "session_age_coefficient": "session_age_coefficient",
    "session_log_gain": "session_log_gain",
    "taste": "projection",
    # The ranker.
    "start": "initial_weights",
    "centre": "feature_means",
    "scale": "feature_scales",
    "linear": "weight_deltas",
    "from_pairs": "pair_projection",
    "from_features": "embedding_branch",
    "from_guest": "guest_projection",
    "from_listing": "listing_projection",
    "guests": "guest_embedding",
    "listings": "listing_inputs",
}
EMBEDDING_TABLE_PREFIX = "of_"

_STORED_SEGMENTS = {attribute: segment for segment, attribute in WEIGHT_ATTRIBUTES.items()}
_LIBRARY_SEGMENTS = {"weight", "bias", "embedding_bags"}


def to_stored_name(attribute_path: str) -> str:
    """Return the stored name of the weight that a torch module holds at `attribute_path`."""
    return _translate_path(attribute_path, _STORED_SEGMENTS)


def to_attribute_path(stored_name: str) -> str:
    """Return the attribute path at which a torch module holds the weight `stored_name`."""
    return _translate_path(stored_name, WEIGHT_ATTRIBUTES)


def _translate_path(path: str, translations: Mapping[str, str]) -> str:
    segments = []
    for segment in path.split("."):
        is_generated = segment.isdigit() or segment.startswith(EMBEDDING_TABLE_PREFIX)
        if is_generated or segment in _LIBRARY_SEGMENTS:
            segments.append(segment)
        elif segment in translations:
            segments.append(translations[segment])
        else:
            raise KeyError(f"WEIGHT_ATTRIBUTES has no {segment!r}, which is in the weight {path}.")
    return ".".join(segments)
