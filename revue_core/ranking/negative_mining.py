"""Mine hard negatives for the ranker from the results of retrieval."""

import numpy as np

from revue_core.common.errors import LakeError
from revue_core.common.threads import map_in_threads
from revue_core.features.dropout import build_training_histories
from revue_core.features.guest_histories import find_visited_listings, is_in_segments
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.features.training_examples import (
    TrainingExamples,
    build_examples_from_all_stays,
    sample_training_examples,
)
from revue_core.ranking.capacity import choose_example_count, choose_list_length
from revue_core.ranking.ranking_artefacts import Triplets
from revue_core.ranking.retrieval_replay import RetrievalReplay
from revue_core.ranking.settings import TripletSettings
from revue_core.retrieval.exact_search import ExcludedPairs
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers
from revue_core.retrieval.retriever import Retriever
from revue_core.retrieval.tower_training import train_fold_towers
from revue_core.training.settings import ComputeSettings

FOLD_COUNT = 2
EXAMPLES_PER_BATCH = 1024
# Random negatives are oversampled by this factor, since visited listings are dropped.
OVERSAMPLING_FACTOR = 3


def mine_triplets(
    dataset: InteractionDataset,
    towers: Towers,
    index: ListingIndex,
    settings: TripletSettings,
    compute: ComputeSettings,
) -> Triplets:
    """Sample training examples, and pair each positive with hard negatives from retrieval.

    Args:
        dataset: The dataset that `towers` were trained on.
        towers: The trained towers.
        index: The index that was built from `towers`.
        settings: The mining method, and the numbers of examples and negatives.
        compute: The devices and processes on which cross-fitting retrains the towers.

    Raises:
        LakeError: If `dataset`, `towers` and `index` are from different training runs.
    """
    if index.towers_digest != towers.digest or towers.dataset_digest != dataset.digest:
        raise LakeError("The index was built from other towers; build listing_index again.")
    if settings.mining == "index":
        examples = build_examples_from_all_stays(dataset)
        retriever = Retriever(dataset, towers, index)
        listing_indices, affinities = _mine_from_index(dataset, retriever, examples, settings)
        log_weights = np.zeros_like(affinities)
    else:
        rng = np.random.default_rng(settings.seed)
        max_count = settings.max_trips or choose_example_count(dataset)
        examples = sample_training_examples(dataset, max_count, settings.max_lead_days, rng)
        listing_indices, affinities, log_weights = _mine_with_cross_fitting(
            dataset, towers, index, examples, settings, compute, rng
        )
    has_positive = listing_indices[:, 0] != PADDING
    is_cold_start = dataset.first_seen_day[examples.listing_indices] >= examples.as_of_days
    return Triplets(
        guest_indices=examples.guest_indices[has_positive],
        as_of_days=examples.as_of_days[has_positive],
        listing_indices=listing_indices[has_positive],
        affinities=affinities[has_positive],
        log_weights=log_weights[has_positive],
        cold_start_fraction=float(is_cold_start.sum() / max(len(examples), 1)),
        distinct_stay_count=examples[has_positive].distinct_count,
        context=examples.context[has_positive],
        settings=settings,
        towers_digest=towers.digest,
    )


def _mine_with_cross_fitting(
    dataset: InteractionDataset,
    towers: Towers,
    index: ListingIndex,
    examples: TrainingExamples,
    settings: TripletSettings,
    compute: ComputeSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Retrieve for each example with towers that were trained on the other folds' guests.

    `towers` were trained on these examples, so their affinities would be higher than in serving.
    """
    candidate_count = index.settings.get_candidate_count(dataset.is_listed.sum())
    k = min(1 + (settings.hard_negatives or candidate_count), dataset.listing_count)
    list_length = k if settings.hard_negatives else choose_list_length(k, len(examples))
    replay = RetrievalReplay(dataset, examples, index.settings, k, list_length, settings.seed)
    if towers.has_layers:
        guest_folds = rng.integers(FOLD_COUNT, size=len(dataset.guest_ids))
        example_folds = guest_folds[examples.guest_indices]
        for fold in np.unique(example_folds):
            fold_towers = train_fold_towers(dataset, towers, guest_folds != fold, compute)
            replay.replay_examples(example_folds == fold, fold_towers)
    else:
        # The linear weights alone are too few to overfit, so no folds are needed.
        replay.replay_examples(np.ones(len(examples), bool), towers)
    return replay.listing_indices, replay.affinities, replay.log_weights


def _mine_from_index(
    dataset: InteractionDataset,
    retriever: Retriever,
    examples: TrainingExamples,
    settings: TripletSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Take the index's top results and random listings, except any that the guest ever visited."""
    hard_count = settings.hard_negatives or retriever.candidate_count

    def mine_batch(start: int) -> tuple[np.ndarray, np.ndarray]:
        batch = examples[start : start + EXAMPLES_PER_BATCH]
        histories = build_training_histories(
            dataset, batch.guest_indices, batch.as_of_days, batch.context
        )
        final_days = np.full(len(batch), dataset.as_of_day)
        visited_pairs = find_visited_listings(dataset, batch.guest_indices, final_days)
        retrieved = retriever.retrieve(histories, hard_count, excluded=visited_pairs)
        hard_negatives = np.where(retrieved.scores > -np.inf, retrieved.listing_indices, PADDING)

        rng = np.random.default_rng((settings.seed, start))
        sample_shape = len(batch), OVERSAMPLING_FACTOR * settings.random_negatives
        samples = rng.integers(dataset.listing_count, size=sample_shape)
        random_negatives = _select_unvisited(samples, settings.random_negatives, visited_pairs)

        lists = np.column_stack([batch.listing_indices, hard_negatives, random_negatives])
        return lists.astype(np.int32), retriever.score_listings(histories, lists).affinities

    batch_starts = range(0, len(examples), EXAMPLES_PER_BATCH)
    results = map_in_threads(mine_batch, batch_starts, "Mining negatives")
    listing_batches, affinity_batches = zip(*results, strict=True)
    return np.vstack(listing_batches), np.vstack(affinity_batches)


def _select_unvisited(
    listing_indices: np.ndarray, column_count: int, visited_pairs: ExcludedPairs
) -> np.ndarray:
    """Return each row's first `column_count` listings outside `visited_pairs`, or padding."""
    is_visited = is_in_segments(listing_indices, *visited_pairs)
    columns = np.argsort(is_visited, axis=1, kind="stable")[:, :column_count]
    return np.take_along_axis(np.where(is_visited, PADDING, listing_indices), columns, 1)
