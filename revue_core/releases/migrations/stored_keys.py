"""Migrate the keys of objects stored in an older format, preserving their meaning."""

from functools import partial

from revue_core.common.stored_json import USE_DEFAULT, JsonObject, Migration


def _use_defaults(keys: str) -> JsonObject:
    return dict.fromkeys(keys.split(), USE_DEFAULT)


# Format 1 did not store the feature constants. It used these values.
FORMAT_1_CONSTANTS: JsonObject = {
    "history_stays": 10,
    "history_elsewhere": 0,
    "history_events": 0,
    "recency_days": 30.0,
    "undated_age_days": 180,
    "contented_stars": 4.5,
    "disliked_stars": 3.5,
    "prior_stays": 0.1,
    "neighbours": 10,
    "same_address_km": 0.02,
    "event_kinds": [],
    "max_event_kinds": 12,
    "identical_places": 0,
    "identical_km": 0.0,
    "identical_price_ratio": 1.0,
    "sketch_dims": 0,
}

# By the format version that added them and by kind: keys, with the value that reproduces the
# behaviour of earlier formats.
ADDED_KEYS: dict[int, dict[str, JsonObject]] = {
    2: {
        "manifest": {"source": None, "changed_settings": {}, "verdict": "", "revision": 0},
        "model": _use_defaults("events elsewhere calendar"),
        "listing_features": {"constants": FORMAT_1_CONSTANTS, "keywords": USE_DEFAULT},
        "towers": {"plain_weights": {}, "trips": 0, "newest_day": None},
        "listing_index": {"sources": [], "unlinked": USE_DEFAULT},
        "ranker": {
            "signals": [],
            "habits": USE_DEFAULT,
            "plain_weights": {},
            "trips": 0,
            "prior_trips": 0,
            "unreviewed_bonus": 0.0,
            "newest_day": None,
        },
        "reading_settings": {"columns": {}, "files": {}, "market": None, "statuses": {}},
        "sentiment_settings": {"languages": USE_DEFAULT, "multilingual_model": None},
        "tower_settings": {
            "collaborative_dim": 0,
            "max_lead_days": 0,
            "max_trips": 10**9,
            "min_trips_for_layers": 500,
            "plain_penalty": 0.0,
        },
        "index_settings": {"sources": []},
        "ranker_settings": {"max_unreviewed_bonus": 0, "min_trips_for_layers": 500},
        "export_settings": _use_defaults(
            "budget details format horizon_days max_share new_share reasons where"
        ),
        "release_settings": {"publish_to": None},
    },
    3: {"index_settings": {"quantised": False}},
    4: {
        "manifest": {"quality_reference": {}},
        "calendar": {"uncovered_ids": None},
        "gate_settings": _use_defaults(
            "max_quality_drop min_kept_events min_kept_free_nights max_moved_listings"
        ),
    },
    5: {
        "manifest": _use_defaults("refresh_of data_version newest_trained_review"),
        "listing_features": _use_defaults("encoding text_hashes"),
        "towers": {"encoding_basis": None},
        "release_settings": _use_defaults("keep_refreshes refresh_export_max_guests"),
        "table": _use_defaults("non_stays"),
        "history": _use_defaults("non_stays"),
        "reading_settings": {"mode": "snapshot", "keep_events_days": USE_DEFAULT},
        "triplets": _use_defaults("context log_weights"),
        "model": _use_defaults("non_stays rules event_columns experiment variant_models"),
        "constants": {"has_sessions": False, "extra_known_duplicates": 0, "duplicate_page_size": 0},
        "prior": {"whole_ranker": None},
        "ranker": {"transferred_example_count": 0},
        "settings": _use_defaults("rules experiment"),
        "evaluation": _use_defaults("rule_effects query_kinds"),
        "export_settings": _use_defaults("exclude_guests repeat_after_days"),
        "index_settings": {"trip_quota": False},
    },
}

# By the format version that removed them and by kind: keys that are dropped on loading.
REMOVED_KEYS: dict[int, dict[str, set[str]]] = {
    4: {"listing_index": {"search_version"}},
}

# Format 1 stored only the names of a ranker's signals. Each had version 1 and these parameters.
FORMAT_1_SIGNAL_PARAMETERS: dict[str, JsonObject] = {
    "demand": {},
    "position": {"jitter_km": 0.15},
    "host": {"building_km": 0.3},
    "likeness": {},
    "text": {},
    "covisits": {"window_stays": 20},
    "language": {"prior_reviews": 20},
    "sentiment": {"prior_stays": 5},
}

# The current name of each setting in `towers` and `ranker` that format 4 renamed.
RENAMED_SETTINGS = {
    "cautious": "staged_training",
    "min_trips_for_layers": "min_examples_for_layers",
    "plain_learning_rate": "linear_learning_rate",
    "plain_penalty": "linear_penalty",
    "position_waves": "fourier_frequencies",
}

# Up to format 3, an asset's record held the import path of a class. The keys are the class names.
KINDS_BY_FORMER_CLASS = {
    "Calendar": "calendar",
    "Cleaned": "cleaned_texts",
    "Evaluation": "evaluation",
    "Export": "export",
    "History": "history",
    "ListingEmbeddings": "listing_embeddings",
    "ListingFeatures": "listing_features",
    "ListingIndex": "listing_index",
    "OtherMarkets": "other_markets",
    "Published": "published_release",
    "Ranker": "ranker",
    "RankerDataset": "ranker_dataset",
    "Sentiment": "sentiment",
    "Stays": "frame",
    "Table": "table",
    "Towers": "towers",
    "TrackRecord": "track_record",
    "Triplets": "triplets",
    "_Frame": "frame",
}


def get_migration(format_version: int) -> Migration:
    """The migration from `format_version` to the current format."""
    return partial(_migrate_keys, format_version)


def migrate_setting_changes(changes: JsonObject) -> JsonObject:
    """Return `changes`, keyed by `group.name`, with renamed settings under their current names."""
    migrated = {}
    for key, value in changes.items():
        group, _, name = key.partition(".")
        migrated[f"{group}.{RENAMED_SETTINGS.get(name, name)}"] = value
    return migrated


def migrate_record(stored: JsonObject) -> JsonObject:
    """Return the asset record `stored`, of any format, with the current keys."""
    if "format_version" in stored:
        return stored
    class_name = stored.get("artefact_class", "").rpartition(":")[2]
    kind = KINDS_BY_FORMER_CLASS.get(class_name)
    if "recipe" in stored:
        # Format 1 stored no checksums, so only the provenance of its assets can be used.
        return _use_defaults("metadata rendered checks checksums") | {
            "format_version": 1,
            "version": stored.get("version"),
            "kind": kind,
            "provenance": {"origin": ""} | _migrate_provenance(stored["recipe"]),
        }
    # Treat format 3 as 2: the records are identical, and migrations never replace a stored value.
    current_keys = {key: value for key, value in stored.items() if key != "artefact_class"}
    provenance = _migrate_provenance(stored.get("provenance", {}))
    return current_keys | {"format_version": 2, "kind": kind, "provenance": provenance}


def _migrate_keys(format_version: int, kind: str | None, stored: JsonObject) -> JsonObject:
    for added_in, keys_by_kind in ADDED_KEYS.items():
        if added_in > format_version and kind in keys_by_kind:
            stored = keys_by_kind[kind] | stored
    for removed_in, names_by_kind in REMOVED_KEYS.items():
        if removed_in > format_version and kind in names_by_kind:
            removed_keys = names_by_kind[kind]
            stored = {key: value for key, value in stored.items() if key not in removed_keys}
    if format_version < 4 and kind == "ranker" and not stored.get("signals"):
        # Erasing a guest rewrote a format 1 release as format 2 or 3, with empty `signals`.
        stored = stored | {"signals": _get_format_1_signals(stored["pair_settings"]["signals"])}
    if format_version < 4 and kind in ("tower_settings", "ranker_settings"):
        # Stored keys follow added ones, so a stored value takes priority after the renaming.
        stored = _rename_settings(stored)
    return stored


def _get_format_1_signals(names: list[str]) -> list[JsonObject]:
    return [
        {"name": name, "version": 1, "parameters": FORMAT_1_SIGNAL_PARAMETERS[name]}
        for name in names
    ]


def _rename_settings(group: JsonObject) -> JsonObject:
    return {RENAMED_SETTINGS.get(name, name): value for name, value in group.items()}


def _migrate_provenance(provenance: JsonObject) -> JsonObject:
    groups = provenance.get("settings", {})
    return provenance | {"settings": {name: _rename_settings(groups[name]) for name in groups}}
