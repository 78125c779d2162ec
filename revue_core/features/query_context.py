"""What a query states besides its guest and its as-of day."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True, repr=False)
class QueryContext:
    """Parallel arrays with one element per query. NaN is a value that it does not give."""

    check_in_days: np.ndarray
    """The first night of the requested stay, in days from 1970-01-01."""
    party_sizes: np.ndarray
    """The number of people that the stay is requested for."""
    moments: np.ndarray
    """The time of an in-session query, in seconds from 1970-01-01: that of the guest's latest
    interaction. A nightly query has none, and gets only the interactions before its as-of day."""

    def __len__(self) -> int:
        return len(self.check_in_days)

    def __repr__(self) -> str:
        return f"QueryContext(count={len(self)})"

    def __getitem__(self, selection: np.ndarray | slice) -> QueryContext:
        return QueryContext(*(getattr(self, field.name)[selection] for field in fields(self)))

    @property
    def is_in_session(self) -> np.ndarray:
        """Per query: True for an in-session query, and False for a nightly one."""
        return ~np.isnan(self.moments)

    @classmethod
    def create_unknown(cls, count: int = 0) -> QueryContext:
        """Return the context of `count` queries that give nothing."""
        check_in_days, party_sizes = np.full((2, count), np.nan, np.float32)
        return cls(check_in_days, party_sizes, moments=np.full(count, np.nan))
