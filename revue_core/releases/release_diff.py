"""Describe the differences between a release and its predecessor."""

import json
from pathlib import Path
from typing import Any

from revue_core.common.errors import RevueError
from revue_core.releases.loading import get_release_directory, list_releases
from revue_core.releases.manifest import SETTINGS_FILE, Manifest, read_manifest

type SettingValues = dict[str, dict[str, Any]]
"""The values of settings, by group and name."""


def describe_release_changes(lake: Path, name: str) -> list[str]:
    """Describe each difference between the release `name` and its predecessor.

    The list is empty if the predecessor was pruned, or if either release is unreadable.
    """
    new_directory = get_release_directory(lake, name)
    try:
        new = read_manifest(new_directory)
        if new.replaces is None or new.replaces not in list_releases(lake):
            return []
        old_directory = get_release_directory(lake, new.replaces)
        old = read_manifest(old_directory)
        old_settings = json.loads((old_directory / SETTINGS_FILE).read_bytes())
        new_settings = json.loads((new_directory / SETTINGS_FILE).read_bytes())
    except RevueError, OSError, ValueError:
        return []

    count_deltas = {
        "listings": new.listing_count - old.listing_count,
        "stays": new.stay_count - old.stay_count,
    }
    changes = [f"{delta:+,} {noun}" for noun, delta in count_deltas.items() if delta]
    metadata = {
        "newest review": (old.newest_review, new.newest_review),
        "source": (old.source or new.source, new.source),
        "ReVue": (old.revue_version, new.revue_version),
        "format": (old.format_version, new.format_version),
    }
    for label, (old_value, new_value) in metadata.items():
        if old_value != new_value:
            changes.append(f"{label}: {old_value} -> {new_value}")
    for setting, (old_value, new_value) in diff_settings(old_settings, new_settings).items():
        changes.append(f"{setting}: {json.dumps(old_value)} -> {json.dumps(new_value)}")
    if changes:
        return changes
    changed_parts = _list_changed_model_parts(old, new)
    return [f"other {', '.join(changed_parts)}" if changed_parts else "the same model"]


def diff_settings(old: SettingValues, new: SettingValues) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each changed setting that both sides have, by `group.name`."""
    return {
        f"{group}.{name}": (old[group][name], value)
        for group, values in new.items()
        for name, value in values.items()
        if old.get(group, {}).get(name, value) != value
    }


def _list_changed_model_parts(old: Manifest, new: Manifest) -> list[str]:
    """The stored keys of the model's fields whose files differ, such as `ranker` or `stays`."""
    differences = _get_model_checksums(old).items() ^ _get_model_checksums(new).items()
    parts = {path.partition("/")[0].partition(".")[0] for path, _ in differences}
    return sorted(parts - {"fields"})


def _get_model_checksums(manifest: Manifest) -> dict[str, str]:
    """Return checksums by path within the model directory, whose name differs per revision."""
    return {
        path.partition("/")[2]: checksum
        for path, checksum in manifest.checksums.items()
        if "/" in path
    }
