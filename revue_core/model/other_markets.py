"""The cross-market inputs of a market's training."""

from dataclasses import dataclass, field

import polars as pl

from revue_core.features.guest_id_map import create_empty_cross_market_stays
from revue_core.training.prior import Prior


@dataclass(frozen=True)
class OtherMarkets:
    """Stays and priors from a lake's other markets. It is empty in a lake with one market."""

    stays: pl.DataFrame = field(default_factory=create_empty_cross_market_stays)
    """In the format of `build_cross_market_stays`."""
    priors: list[Prior] = field(default_factory=list)
    """The linear weights of each market's live release."""
    backtest_priors: list[Prior] = field(default_factory=list)
    """The linear weights of each market's backtest, which was trained without the latest stays."""

    def __repr__(self) -> str:
        return f"OtherMarkets(stays={len(self.stays)}, priors={len(self.priors)})"
