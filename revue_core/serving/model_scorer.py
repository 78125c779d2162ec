"""Model inference on index arrays. `Recommender` adds ids, filters and frames."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from revue_core.features.decayed_popularity import compute_decayed_popularity
from revue_core.features.guest_histories import GuestHistories, is_in_segments
from revue_core.features.interaction_records import concat_ranges
from revue_core.features.signals.view_popularity import UNSEEN_FEATURE
from revue_core.model.model import Model
from revue_core.ranking.propensity_features import PropensityFeatures
from revue_core.ranking.propensity_model import (
    PropensityModel,
    compute_log_odds,
    fit_propensity_model,
)
from revue_core.ranking.ranker_scoring import RankerScorer
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.retrieval.retriever import RetrievedCandidates, Retriever
from revue_core.serving.catalogue import ResolvedFilter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.ranked_lists import (
    CandidateGenerator,
    RankedLists,
    select_top_candidates,
    split_into_batches,
)
from revue_core.serving.trips import TripScorer

GUESTS_PER_BATCH = 50_000
# The size of the importance sample that represents the unretrieved listings in a normaliser.
IMPORTANCE_SAMPLE_SIZE = 32


@dataclass(repr=False)
class CandidateCache:
    """A query's first candidate set, stored so that explanations need not recompute it."""

    indices_and_features: tuple[np.ndarray, np.ndarray] | None = None


class ModelScorer:
    """Retrieval and ranking as of the day after the newest stay."""

    def __init__(self, model: Model):
        self._model = model
        self.dataset = model.city
        self.retriever = Retriever(self.dataset, model.towers, model.index)
        self.feature_extractor = model.pair_features
        self.trip_scorer = TripScorer(self.dataset, self.feature_extractor.signal_names)
        self.score_pairs = RankerScorer(self.dataset, model.ranker)
        self.rule_offsets = model.rules.compute_score_offsets(self.dataset.listing_ids)
        """By listing index, what the business rules add to a score. It is not a probability."""
        self._has_rules = bool(model.rules.descriptions)

    def build_candidate_generator(
        self,
        guests: GuestBatch,
        resolved_filter: ResolvedFilter,
        rerank: bool = True,
        cache: CandidateCache | None = None,
    ) -> CandidateGenerator:
        """Return a generator that takes positions in `guests`. Its first call fills `cache`.

        Its scores include the business rules. A cold-start guest's candidates are popular ones.
        """

        def generate_personal(batch: GuestBatch, count: int) -> RankedLists:
            allowed = resolved_filter.allowed
            if not rerank:  # The index's scores include the rules.
                retrieved = self.retrieve(batch, count, allowed, resolved_filter.include_stayed)
                return RankedLists(retrieved.listing_indices, retrieved.scores)
            retrieved = self.retrieve(batch, count, allowed)
            pair_features = self.feature_extractor(
                batch.histories, retrieved.listing_indices, retrieved.affinities
            )
            if cache is not None and cache.indices_and_features is None:
                cache.indices_and_features = retrieved.listing_indices, pair_features
            candidates = self._score_retrieved_candidates(batch.histories, retrieved, pair_features)
            if resolved_filter.include_stayed:
                repeats = self.score_stayed_listings(batch, self.estimate_log_normalisers(batch))
                is_excluded = batch.exclusions.match_listings(repeats.indices)
                is_excluded |= ~resolved_filter.mask[repeats.indices]
                candidates = candidates.concat_columns(repeats.mask_out(is_excluded))
            if self._has_rules:
                candidates.scores[:] += self.rule_offsets[candidates.indices]
            return candidates

        def generate_popular(batch: GuestBatch, count: int) -> RankedLists:
            indices = resolved_filter.allowed.indices
            scores = (self.score_cold_start(batch.histories) + self.rule_offsets)[indices]
            candidates = select_top_candidates(indices, scores, count)
            candidates = candidates.select_rows(np.zeros(len(batch), np.int64))
            excluded_pairs = batch.get_excluded_pairs(resolved_filter.include_stayed)
            return candidates.mask_out(excluded_pairs.match_listings(candidates.indices))

        def generate_candidates(positions: np.ndarray, count: int) -> RankedLists:
            is_warm = guests.histories.is_warm[positions]
            if is_warm.all():
                return generate_personal(guests.select_guests(positions), count)
            popular = generate_popular(guests.select_guests(positions[~is_warm]), count)
            if not is_warm.any():
                return popular
            personal = generate_personal(guests.select_guests(positions[is_warm]), count)
            slot_count = max(personal.indices.shape[1], popular.indices.shape[1])
            candidates = RankedLists.create_empty(len(positions), slot_count)
            candidates.assign_rows(is_warm, personal)
            candidates.assign_rows(~is_warm, popular)
            return candidates

        return generate_candidates

    def retrieve(
        self, guests: GuestBatch, count: int, allowed: AllowedListings, include_stayed: bool = False
    ) -> RetrievedCandidates:
        excluded_pairs = guests.get_excluded_pairs(include_stayed)
        return self.retriever.retrieve(guests.histories, count, allowed, excluded_pairs)

    def compute_pair_features(
        self, histories: GuestHistories, listing_indices: np.ndarray
    ) -> np.ndarray:
        affinities = self.retriever.score_listings(histories, listing_indices).affinities
        return self.feature_extractor(histories, listing_indices, affinities)

    def score_listings(self, histories: GuestHistories, listing_indices: np.ndarray) -> np.ndarray:
        """Return the ranker's scores, assuming no past stay by the guest at any listing."""
        pair_features = self.compute_pair_features(histories, listing_indices)
        return self.score_pairs(histories.guest_indices, listing_indices, pair_features)

    def score_cold_start(self, histories: GuestHistories) -> np.ndarray:
        """Return each listing's log popularity for the trip that all of `histories` ask for."""
        offsets = self.trip_scorer.compute_popularity_offsets(histories.context)
        return sum(offsets.values(), self.popularity)

    def estimate_log_normalisers(
        self, guests: GuestBatch, include_boost: bool = True
    ) -> np.ndarray:
        """Estimate each guest's logsumexp of scores over the listings they have not stayed at.

        The retrieved candidates are summed exactly, and the others by importance sampling. If
        `include_boost` is false and `score` excludes the cold-start boost, `score - log_normaliser`
        is a listing's log probability, given that the guest's next stay is not a repeat stay.
        """
        histories = guests.histories
        stays = guests.past_stays
        # An excluded listing still has a probability, so only past stays are left out.
        retrieved = self.retriever.retrieve(
            histories,
            self.retriever.candidate_count,
            self._listed_allowlist,
            (stays.segment_ids, stays.listing_indices),
        )
        pair_features = self.feature_extractor(
            histories, retrieved.listing_indices, retrieved.affinities
        )
        candidates = self._score_retrieved_candidates(histories, retrieved, pair_features)

        sample, log_weights = self._importance_sample
        sample_indices = np.tile(sample, (len(guests), 1))
        is_excluded = (sample_indices[:, :, None] == candidates.indices[:, None]).any(axis=2)
        is_excluded |= is_in_segments(sample_indices, stays.segment_ids, stays.listing_indices)
        weighted_scores = self.score_listings(histories, sample_indices) + log_weights
        sampled_candidates = RankedLists(sample_indices, weighted_scores).mask_out(is_excluded)

        listing_indices, scores = candidates.concat_columns(sampled_candidates)
        if not include_boost:
            scores = scores - self.cold_start_boosts[listing_indices]
        return compute_logsumexp(scores)

    def score_stayed_listings(self, guests: GuestBatch, log_normalisers: np.ndarray) -> RankedLists:
        """Score the listings of each guest's past stays on the ranker's scale.

        The repeat model predicts a listing's log odds against all non-repeat listings, whose total
        score is the guest's entry in `log_normalisers`. Each list is sorted by listing index.
        """
        stays = guests.past_stays
        latest_stay_indices, _ = stays.distinct_listings
        rows = stays.segment_ids[latest_stay_indices]
        listing_counts = np.bincount(rows, minlength=len(guests))
        slots = concat_ranges(listing_counts)
        features = self._propensity_features.compute_repeat_features(
            stays, guests.histories.context
        )
        log_odds = compute_log_odds(self._propensity_model.repeat_weights, features)
        repeats = RankedLists.create_empty(len(guests), int(listing_counts.max(initial=0)))
        repeats.indices[rows, slots] = stays.listing_indices[latest_stay_indices]
        repeats.scores[rows, slots] = log_odds + log_normalisers[rows]
        return repeats

    def predict_return_probabilities(
        self, guest_indices: np.ndarray, horizon_days: int | None = None
    ) -> np.ndarray:
        """Return P(stay within `horizon_days`), which defaults to the propensity model's value."""
        propensity_model = self._propensity_model
        if horizon_days not in (None, propensity_model.horizon_days):
            propensity_model = self.dataset.derived(fit_propensity_model, horizon_days)
        probabilities = np.empty(len(guest_indices), np.float32)
        for batch in split_into_batches(len(guest_indices), GUESTS_PER_BATCH):
            batch_indices = guest_indices[batch]
            as_of_days = np.full(len(batch_indices), self.dataset.as_of_day)
            features = self._propensity_features.compute_return_features(
                batch_indices, as_of_days, propensity_model.horizon_days
            )
            probabilities[batch] = propensity_model.predict_return_probabilities(features)
        return probabilities

    @cached_property
    def popularity(self) -> np.ndarray:
        """Each listing's log decayed popularity."""
        listing_indices = np.arange(self.dataset.listing_count)
        features = compute_decayed_popularity(self.dataset, listing_indices, self.dataset.as_of_day)
        return features["demand_90d"]

    @cached_property
    def cold_start_boosts(self) -> np.ndarray:
        """Each listing's cold-start boost, which affects ranks but not booking probabilities."""
        dataset, ranker = self.dataset, self._model.ranker
        reads_events = UNSEEN_FEATURE in ranker.feature_names
        first_days = dataset.first_seen_day if reads_events else dataset.first_review_day
        return np.float32(ranker.cold_start_boost) * (first_days >= dataset.as_of_day)

    @cached_property
    def ablation_masks(self) -> tuple[list[str], np.ndarray]:
        """The signals' names, and masks of shape (1 + signals, 1, features).

        The first mask is empty, and each other selects the features of one signal.
        """
        signal_by_feature = self.feature_extractor.signal_names
        signal_names = list(dict.fromkeys(signal_by_feature))
        return signal_names, np.array(["", *signal_names])[:, None, None] == signal_by_feature

    def _score_retrieved_candidates(
        self, histories: GuestHistories, retrieved: RetrievedCandidates, pair_features: np.ndarray
    ) -> RankedLists:
        scores = self.score_pairs(histories.guest_indices, retrieved.listing_indices, pair_features)
        scores[retrieved.scores == -np.inf] = -np.inf
        return RankedLists(retrieved.listing_indices, scores)

    @cached_property
    def _propensity_model(self) -> PropensityModel:
        """The ranker's propensity model, or one fitted on demand if it has no weights."""
        stored_model = self._model.ranker.propensity_model
        return stored_model if stored_model.return_weights else fit_propensity_model(self.dataset)

    @cached_property
    def _propensity_features(self) -> PropensityFeatures:
        return PropensityFeatures(self.dataset)

    @cached_property
    def _listed_allowlist(self) -> AllowedListings:
        return AllowedListings(self.dataset.is_listed)

    @cached_property
    def _importance_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """A systematic sample of listing indices, proportional to popularity, and log weights."""
        listed_indices = self._listed_allowlist.indices
        sorted_indices = listed_indices[np.argsort(self.popularity[listed_indices], kind="stable")]
        probabilities = np.exp(self.popularity[sorted_indices], dtype=np.float64)
        probabilities /= probabilities.sum()
        quantiles = (np.arange(IMPORTANCE_SAMPLE_SIZE) + 0.5) / IMPORTANCE_SAMPLE_SIZE
        positions = probabilities.cumsum().searchsorted(quantiles)
        log_weights = -np.log(IMPORTANCE_SAMPLE_SIZE * probabilities[positions], dtype=np.float32)
        return sorted_indices[positions], log_weights


def compute_logsumexp(scores: np.ndarray) -> np.ndarray:
    """Return log(sum(exp(scores))) per row, or 0 for a row without a finite score."""
    maxima = np.nan_to_num(scores.max(axis=1, initial=-np.inf), neginf=0)
    return maxima + np.log(np.exp(scores - maxima[:, None]).sum(axis=1).clip(min=1))
