"""The business rules of a release, evaluated for each listing."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from revue_core.data.columns import LISTING_ID
from revue_core.data.ids import UNKNOWN_INDEX, IdMap

VALUE_RULE = "value_column"


@dataclass(frozen=True)
class RankingRules:
    """The `rules` settings as a factor per rule and listing, which multiplies its probability."""

    log_factors: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    """`listing_id`, and a column for each rule of `descriptions`."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """By rule name, such as `boosts[0]`: the rule as text."""
    value_column: str | None = None
    """The listing column that the rule `VALUE_RULE` reads."""
    exclude_cancelled: bool = False
    """Whether a guest's own cancellation excludes the listing for them."""
    warnings: tuple[str, ...] = ()
    """One message for each rule that matches no listing, or that has another likely mistake."""

    def select_rule(self, name: str) -> RankingRules:
        """Return only the rule `name`."""
        return replace(self, descriptions={name: self.descriptions[name]})

    def compute_score_offsets(self, listing_ids: IdMap) -> np.ndarray:
        """Return, by listing index, the sum of the rules' log factors."""
        offsets = np.zeros(len(listing_ids), np.float32)
        if self.descriptions:
            indices = listing_ids.get_indices(self.log_factors[LISTING_ID])
            totals = self.log_factors.select(list(self.descriptions)).sum_horizontal().to_numpy()
            offsets[indices[indices != UNKNOWN_INDEX]] = totals[indices != UNKNOWN_INDEX]
        return offsets
