"""Settings of the backtest and of the gate."""

from datetime import date
from typing import Literal

from pydantic import Field

from revue_core.common.settings_group import SettingsGroup

SplitName = Literal["cutoff", "leave_last_out"]


class EvaluationSettings(SettingsGroup):
    """The train/test split of the backtest. A trip is one test case: a guest's held-out stay."""

    split: SplitName = "cutoff"
    """`cutoff` is a global temporal split. `leave_last_out` holds out each guest's latest stay,
    and so trains on other guests' later stays."""
    horizon_days: int = Field(180, ge=1, le=36_500)
    """Length of the test period that starts at the cut-off."""
    cutoff: date | None = None
    """First day of the test period. By default, the period ends with the newest stay."""
    max_trips: int = Field(10_000, ge=1)
    """Maximum number of test cases. If there are more, a random sample of this size is scored."""
    min_trips: int = Field(30, ge=2)
    """Minimum number of test cases for which a backtest or a slice reports metrics."""
    seed: int = Field(0, ge=0)
    """Seed of the sample of test cases and of the bootstrap."""


class GateSettings(SettingsGroup):
    """The thresholds at which the gate rejects a candidate release."""

    min_index_recall: float = Field(0.9, ge=0, le=1)
    """Minimum recall of the HNSW index, measured against the top 100 of exact search."""
    min_vector_spread: float = Field(0.001, ge=0, le=1)
    """Minimum mean cosine distance between listing vectors, to detect embedding collapse."""
    min_shared_listings: float = Field(0.5, ge=0, le=1)
    """Minimum fraction of the live release's listings that a new snapshot must contain. It is
    multiplied by 0.75 for each year between the two after the first."""
    min_kept_stays: float = Field(0.97, ge=0, le=1)
    """Minimum fraction of their stays that listings in both snapshots must keep; 0 disables it."""
    max_quality_drop: float = Field(0.3, ge=0, le=1)
    """Maximum relative drop in NDCG@10 that passes even if it is significant; 1 disables it."""
    min_kept_events: float = Field(0.9, ge=0, le=1)
    """Minimum fraction of the live release's events that the source must keep; 0 disables it."""
    min_kept_free_nights: float = Field(0.75, ge=0, le=1)
    """Minimum fraction of the live release's free nights that must stay free; 0 disables it."""
    max_moved_listings: float = Field(0.1, ge=0, le=1)
    """Maximum fraction of the live release's listings whose coordinates may change."""
