"""The signal `language`: a listing's popularity among reviewers with the guest's language."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from revue_core.data.columns import LANGUAGE
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Timeline

# A quarter more reviews in the language than the market's fraction would give.
MIN_REASON_LOG_LIFT = 0.22


@dataclass(frozen=True)
class LanguageSignal:
    """The log lift of the guest's language among a listing's reviews, relative to the market."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    prior_reviews: float = 20
    """The pseudo-count of reviews per listing, which have the market's language distribution."""

    def features(self, pairs: Pairs) -> Features:
        yield "language_lift", self._compute_log_lift(pairs)

    def reasons(self, pairs: Pairs) -> Reasons:
        template = "popular with guests who write in your language"
        yield Reason("same_language", template, self._compute_log_lift(pairs) > MIN_REASON_LOG_LIFT)

    def _compute_log_lift(self, pairs: Pairs) -> np.ndarray:
        dataset = pairs.city
        counts = dataset.derived(_LanguageCounts)
        codes = counts.encode_latest_languages(pairs.histories)[:, None]
        has_language = codes != UNKNOWN_INDEX
        codes = codes.clip(min=0)

        market_counts = counts.by_language.before(codes, pairs.days).total()
        market_totals = np.searchsorted(counts.sorted_stay_days, pairs.days)
        market_fraction = (market_counts + 1) / (market_totals + 1)

        keys = codes * dataset.listing_count + pairs.rows
        listing_counts = counts.by_language_and_listing.before(keys, pairs.days).total()
        lift = listing_counts / market_fraction + self.prior_reviews
        lift /= dataset.reviews.before(pairs.rows, pairs.days).total() + self.prior_reviews
        return np.log(lift) * has_language


class _LanguageCounts:
    """Timelines of the reviews, keyed by language code and by `code * listing_count + listing`."""

    def __init__(self, dataset: InteractionDataset):
        languages = dataset.stays[LANGUAGE]
        self._vocabulary = pl.Enum(languages.cast(pl.String).drop_nulls().unique().sort())
        codes = self._encode_languages(languages)
        has_language = codes != UNKNOWN_INDEX
        days = dataset.stay_records.rated_days[has_language]
        pair_keys = codes * dataset.listing_count + dataset.stay_listing_indices
        self.by_language = Timeline(codes[has_language], days)
        self.by_language_and_listing = Timeline(pair_keys[has_language], days)
        self.sorted_stay_days = np.sort(dataset.stay_days)

    def encode_latest_languages(self, histories: GuestHistories) -> np.ndarray:
        """Return the language code of each guest's latest review, if before the as-of day."""
        codes = np.full(len(histories), UNKNOWN_INDEX)
        records = histories.records
        if LANGUAGE in records.frame.columns:
            has_stays = histories.lengths > 0
            record_indices = histories.record_indices[histories.offsets[has_stays]]
            is_written = records.rated_days[record_indices] < histories.as_of_days[has_stays]
            latest_codes = self._encode_languages(records.frame[LANGUAGE][record_indices])
            codes[has_stays] = np.where(is_written, latest_codes, UNKNOWN_INDEX)
        return codes

    def _encode_languages(self, languages: pl.Series) -> np.ndarray:
        codes = languages.cast(pl.String).cast(self._vocabulary, strict=False).to_physical()
        return codes.cast(pl.Int64).fill_null(UNKNOWN_INDEX).to_numpy()
