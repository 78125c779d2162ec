"""Which of today's exports count as sent for `export.repeat_after_days`."""

from datetime import UTC, datetime

import polars as pl

from revue_core.experiments.impressions import log_export
from revue_core.lake.export_rules import read_sent_pairs
from revue_core.lake.layout import Lake
from revue_core.releases.manifest import MANIFEST_FILE, Manifest


def export_release(root, number, refresh_of=None):
    """Write a release's manifest, and log an export of the listing `number` from it."""
    now = datetime.now(UTC)
    manifest = Manifest(
        name=f"{number:04d}-20260301-030000",
        created=now,
        replaces=None,
        revue_version="0",
        synthetic=True,
        backend="torch",
        listing_count=1,
        stay_count=1,
        newest_review=now.date(),
        metrics={},
        overridden_checks=[],
        checksums={},
        refresh_of=refresh_of and refresh_of.name,
    )
    directory = root / "releases" / manifest.name
    directory.mkdir(parents=True)
    (directory / MANIFEST_FILE).write_text(manifest.to_json())
    lists = {"guest_id": ["7"], "listing_ids": [[str(number)]], "release": [manifest.name]}
    log_export(root, None, pl.DataFrame(lists), retention_days=1)
    return manifest


def test_only_earlier_trained_releases_count_as_sent_today(tmp_path):
    first = export_release(tmp_path, 1)
    first_refresh = export_release(tmp_path, 2, refresh_of=first)
    second = export_release(tmp_path, 3)
    second_refresh = export_release(tmp_path, 4, refresh_of=second)

    def list_sent_listings(live):
        return read_sent_pairs(Lake(tmp_path), 14, live)["listing_id"].to_list()

    assert list_sent_listings(second) == list_sent_listings(second_refresh) == ["1"]
    assert list_sent_listings(first) == list_sent_listings(first_refresh) == []
