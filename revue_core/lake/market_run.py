"""One run on one market: its config, source and asset store, and the lock that it holds."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from revue_core.common import files
from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.lake.asset_store import LIVE_ASSETS, AssetStore
from revue_core.lake.erasure.from_lake import finish_erasure, read_recording_erased_guests
from revue_core.lake.increment_merger import IncrementMerger
from revue_core.lake.lake_markets import add_market
from revue_core.lake.layout import Lake
from revue_core.lake.published_copies import erase_from_targets, repair_copy
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import get_finished_trial
from revue_core.lake.run_source import RunSource
from revue_core.lake.stored_history import HISTORY_NAME


class MarketRun:
    """The state shared by a run's steps. `upstream_tables` are read from upstream assets."""

    def __init__(self, config: RunConfig, upstream_tables: Collection[str] = ()):
        self.lake = config.lake
        self.config = config
        self.source = RunSource(config, upstream_tables)
        self.store = AssetStore(config.lake.assets)
        self.increment_merger: IncrementMerger | None = None
        """Shared by the `raw_*` steps of one process, so that the lake's tables load once."""

    @contextmanager
    def lock(self, lock_owner: str | None = None) -> Iterator[str]:
        """Lock the market and resume any interrupted erasure or upload. Yield the lock owner."""
        lake = self.lake
        if lake.market:
            add_market(lake.root, lake.market)
        with lake.acquire_lock(lock_owner) as lock_owner:
            market = Lake(lake.root, lake.market)
            finish_erasure(market)
            _repair_targets(market)
            if lake.trial or self.config.promoted_trial:
                self._link_initial_assets(market, lock_owner)
            yield lock_owner

    def _link_initial_assets(self, market: Lake, lock_owner: str) -> None:
        """Link the market's assets into a trial, or a promoted trial's assets into the market."""
        # Each step may take the lock in its own process, and only the first may replace assets.
        marker = self.lake.assets.with_name(".started-by")
        if marker.exists() and marker.read_text() == lock_owner:
            return
        if self.config.promoted_trial:
            trial = get_finished_trial(market, self.config.promoted_trial)
            # The market's history may have gained stays since the trial, so it is never replaced.
            self.store.link_all(AssetStore(trial.assets), excluded=[*LIVE_ASSETS, HISTORY_NAME])
        else:
            self.lake.trial_options.unlink(missing_ok=True)
            self.store.link_all(AssetStore(market.assets))
        files.write_text_atomically(marker, lock_owner)


def _repair_targets(market: Lake) -> None:
    """Resume target erasure and mirroring. Only log errors: the run may change the target."""
    messages = erase_from_targets(market.root, read_recording_erased_guests(market.root))
    try:
        repair_copy(market)
    except (RevueError, OSError) as error:
        messages.append(str(error))
    for message in messages:
        log.warning("%s", message)
