"""Decide whether a market needs a refresh, and publish one."""

from collections.abc import Sequence

from revue_core.common.errors import ReleaseError
from revue_core.evaluation.gate.checks import REFRESH_CHECKS
from revue_core.evaluation.gate.live_release import LiveRelease
from revue_core.lake.content_hash import hash_content
from revue_core.lake.lake_markets import list_other_live_markets
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.model.model import Model
from revue_core.releases.loading import (
    get_release_directory,
    list_releases,
    locate_release,
    parse_release_number,
    read_live_name,
    read_release_settings,
)
from revue_core.releases.manifest import (
    MODEL_CARD_FILE,
    REPORT_FILE,
    CorruptReleaseError,
    Manifest,
    read_manifest,
)
from revue_core.releases.publishing import publish_release
from revue_core.settings import Settings, get_changed_settings

DATA_ASSETS = ("history", "raw_events", "raw_calendar")
# The settings groups that a release stores and no training reads. A refresh takes the current ones.
SERVING_GROUPS = ("rules", "experiment")


def read_live_manifest(lake: Lake) -> Manifest:
    """Return the live release's manifest. Raise if there is none, since a refresh cannot train."""
    if not read_live_name(lake.directory):
        raise ReleaseError(
            f"There is no release to refresh in {lake.directory}. Train one with "
            "`revue run --data SOURCE`."
        )
    return read_manifest(locate_release(lake.directory))


def hash_serving_settings(settings: Settings) -> str:
    return hash_content(settings.model_dump(mode="json", include=set(SERVING_GROUPS)))


def compute_data_version(run: MarketRun) -> str:
    """Hash what a refresh would publish: the stored tables, and the current `SERVING_GROUPS`."""
    return hash_content(
        [
            [run.store.require_record(name).version for name in DATA_ASSETS],
            [market.market for market in list_other_live_markets(run.lake)],
            hash_serving_settings(run.config.settings),
        ]
    )


def explain_skipped_refresh(run: MarketRun) -> str | None:
    """Return why the `DATA_ASSETS` of `run` need no new release, or None if they do."""
    directory, live = run.lake.directory, read_live_manifest(run.lake)
    data_version = compute_data_version(run)
    if live.data_version == data_version:
        return f"{live.name} already has the newest data."
    for name in [] if run.config.force else list_releases(directory):
        if parse_release_number(name) <= parse_release_number(live.name):
            continue
        try:
            manifest = read_manifest(get_release_directory(directory, name))
        except CorruptReleaseError:
            continue
        if (manifest.refresh_of, manifest.data_version) == (live.weights_release, data_version):
            return (
                f"The newest data is that of {name}, which was rolled back, so {live.name} stays "
                "live until the source changes. --force publishes it again."
            )
    return None


def publish_refresh(
    run: MarketRun,
    live: LiveRelease,
    model: Model,
    overridden_checks: Sequence[str],
    expected_live_version: str | None,
) -> Manifest:
    """Publish `model` with the training settings, the metrics and the report of `live`.

    Args:
        run: The market, with the current source and settings.
        live: The release that `model` has its weights from.
        model: The refreshed model.
        overridden_checks: The `REFRESH_CHECKS` that failed and were overridden.
        expected_live_version: The live version when the run began.
    """
    base, config = live.manifest, run.config
    current_groups = ("reading", *SERVING_GROUPS)
    settings = read_release_settings(live.directory, Settings).model_copy(
        update={group: getattr(config.settings, group) for group in current_groups}
    )
    changed_settings = {
        name: value
        for changes, is_current in (
            (base.changed_settings, False),
            (get_changed_settings(config.settings, config.preset), True),
        )
        for name, value in changes.items()
        if (name.partition(".")[0] in current_groups) == is_current
    }
    source_metadata = run.store.require_record("raw_listings").metadata
    training_overrides = [name for name in base.overridden_checks if name not in REFRESH_CHECKS]
    return publish_release(
        run.lake.directory,
        model,
        settings,
        report=(live.directory / REPORT_FILE).read_text(encoding="utf-8"),
        model_card=(live.directory / MODEL_CARD_FILE).read_text(encoding="utf-8"),
        metrics=base.metrics,
        synthetic=base.synthetic or source_metadata["synthetic"],
        overridden_checks=[*training_overrides, *overridden_checks],
        source=source_metadata["source"],
        changed_settings=changed_settings,
        backtest_summary=base.backtest_summary,
        quality_reference=base.quality_reference,
        expected_live_version=expected_live_version,
        data_version=compute_data_version(run),
        refreshed_release=base,
    )
