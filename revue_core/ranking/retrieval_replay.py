"""Replay retrieval for past examples, with the point-in-time index of each example's month."""

import numpy as np

from revue_core.common.threads import map_in_threads
from revue_core.features.dropout import build_training_histories
from revue_core.features.guest_histories import find_visited_listings
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.features.training_examples import TrainingExamples
from revue_core.ranking.negative_sampling import sample_list_columns
from revue_core.retrieval.collaborative import assign_time_buckets
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.retrieval.index_building import build_exact_index
from revue_core.retrieval.listing_tower import encode_listings
from revue_core.retrieval.popularity_score import round_to_monthly_grid
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers
from revue_core.retrieval.retriever import Retriever
from revue_core.retrieval.settings import IndexSettings
from revue_core.retrieval.towers import recompute_collaborative_as_of

TIME_BUCKET_COUNT = 6
# The prefilter's size, as a multiple of the number of candidates.
PREFILTER_SIZE_FACTOR = 20
# The prefilter saves time only if the catalogue is more than this many times its size.
MIN_PREFILTER_RATIO = 4


class RetrievalReplay:
    """Collects `list_length` of each example's `k` retrieved candidates, with its positive first.

    If retrieval misses the positive, the example's row stays all padding: the ranker could not
    change that outcome.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        examples: TrainingExamples,
        settings: IndexSettings,
        k: int,
        list_length: int,
        seed: int,
    ):
        self._dataset = dataset
        self._examples = examples
        self._settings = settings
        self._k = k
        self._seed = seed
        self.listing_indices = np.full((len(examples), list_length), PADDING, np.int32)
        self.affinities = np.zeros(self.listing_indices.shape, np.float32)
        self.log_weights = np.zeros(self.listing_indices.shape, np.float32)
        grid_days, month_indices = round_to_monthly_grid(dataset, examples.as_of_days)
        self._index_days = grid_days[month_indices]
        """Per example: the day as of which its index is built."""
        self._bucket_days, self._buckets = assign_time_buckets(self._index_days, TIME_BUCKET_COUNT)

    def replay_examples(self, example_mask: np.ndarray, towers: Towers) -> None:
        """Fill the rows of the examples in `example_mask`, retrieving with `towers`."""
        dataset = self._dataset
        latest_vectors = encode_listings(dataset, towers)

        def replay_bucket(bucket: int) -> None:
            is_in_bucket = example_mask & (self._buckets == bucket)
            bucket_day = self._bucket_days[bucket]
            vectors = recompute_collaborative_as_of(dataset, towers, latest_vectors, bucket_day)
            for day in np.unique(self._index_days[is_in_bucket]).tolist():
                index = build_exact_index(dataset, towers, vectors, self._settings, day)
                positions = np.flatnonzero(is_in_bucket & (self._index_days == day))
                self._replay_month(positions, towers, index, day)

        map_in_threads(replay_bucket, np.unique(self._buckets[example_mask]).tolist())

    def _replay_month(
        self, positions: np.ndarray, towers: Towers, index: ListingIndex, day: int
    ) -> None:
        dataset = self._dataset
        positives = self._examples.listing_indices
        retriever = Retriever(dataset, towers, index)
        is_open = (dataset.opening_day <= day) & (day < dataset.closing_day)
        prefilter_size = PREFILTER_SIZE_FACTOR * self._k
        if dataset.listing_count > MIN_PREFILTER_RATIO * prefilter_size:
            # In a large catalogue, most positives miss the top k even among the most popular
            # listings alone. Dropping those examples first is much faster than a full search.
            popularity_order = np.argsort(np.where(is_open, -index.popularity_scores, np.inf))
            is_prefilter_candidate = np.zeros(dataset.listing_count, bool)
            is_prefilter_candidate[popularity_order[:prefilter_size]] = True
            is_prefilter_candidate[positives[positions]] = True
            prefilter_mask = is_open & is_prefilter_candidate
            positions, _, _ = self._retrieve_hits(positions, retriever, prefilter_mask)
        positions, candidates, affinities = self._retrieve_hits(positions, retriever, is_open)
        if not len(positions):
            return
        width = min(candidates.shape[1], self.listing_indices.shape[1])
        positive_columns = (candidates == positives[positions, None]).argmax(axis=1)
        rng = np.random.default_rng((self._seed, positions[0]))
        columns, log_weights = sample_list_columns(
            positive_columns, candidates.shape[1], width, rng
        )
        self.listing_indices[positions, :width] = np.take_along_axis(candidates, columns, 1)
        self.affinities[positions, :width] = np.take_along_axis(affinities, columns, 1)
        self.log_weights[positions, :width] = log_weights

    def _retrieve_hits(
        self, positions: np.ndarray, retriever: Retriever, listing_mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `positions` whose positive is retrieved, their candidates and affinities."""
        batch = self._examples[positions]
        histories = build_training_histories(
            self._dataset, batch.guest_indices, batch.as_of_days, batch.context
        )
        visited = find_visited_listings(
            self._dataset, batch.guest_indices, batch.as_of_days, batch.context.moments
        )
        retrieved = retriever.retrieve(histories, self._k, AllowedListings(listing_mask), visited)
        candidates = np.where(retrieved.scores > -np.inf, retrieved.listing_indices, PADDING)
        is_hit = (candidates == batch.listing_indices[:, None]).any(axis=1)
        return positions[is_hit], candidates[is_hit], retrieved.affinities[is_hit]
