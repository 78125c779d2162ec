"""Cache a backtest's fitted artefacts, so that the next backtest refits only stale ones."""

from collections.abc import Callable
from dataclasses import dataclass

from revue_core.lake.asset_store import AssetRecord, AssetStore, Provenance
from revue_core.lake.content_hash import hash_content

BACKTEST_PREFIX = "backtest_"


@dataclass(frozen=True)
class BacktestCache:
    """A `PartCache` for a backtest of the assets in `store`.

    The cache key hashes the provenance of the asset `name`, of its ancestors and of the split.
    """

    store: AssetStore
    split_provenance: Provenance
    """The code version and the settings of the train/test split."""

    def __call__[Part](self, name: str, compute: Callable[[], Part]) -> Part:
        split = self.split_provenance
        lineage = self.store.read_lineage(name)
        provenances = [lineage[asset].provenance for asset in sorted(lineage)]
        # Business rules apply after training.
        split_settings = {name: group for name, group in split.settings.items() if name != "rules"}
        version = hash_content([provenances, split.code, split_settings])
        record = self.store.read_record(BACKTEST_PREFIX + name)
        if record and record.version == version:
            return self.store.load(BACKTEST_PREFIX + name)
        part = compute()
        self.store.save(
            BACKTEST_PREFIX + name, part, AssetRecord(version=version, provenance=Provenance())
        )
        return part
