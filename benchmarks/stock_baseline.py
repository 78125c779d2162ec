"""Extrapolate the run time of the `reference` preset if it used only stock library calls."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.text import measure_stock_rates
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import build_listing_features
from revue_core.features.training_examples import build_examples_from_all_stays
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.ranker_scoring import compute_mlp_scores
from revue_core.retrieval.in_batch_softmax import InBatchSoftmax, TowerExamples
from revue_core.retrieval.towers import TwoTower
from revue_core.settings import create_reference_settings
from revue_core.training.embedding_tables import detect_embedding_backend

TIMED_STEP_COUNT = 3
REFERENCE_SETTINGS = create_reference_settings()


def estimate_stock_seconds(snapshot_directory: Path, lake_directory: Path) -> dict[str, float]:
    """Estimate the seconds per stage, on all cores.

    Reading, indexing, negative mining and evaluation are omitted, so the total is a lower bound.

    Args:
        snapshot_directory: The source to measure on.
        lake_directory: A lake that holds a finished run on that source.
    """
    store = AssetStore(Lake(lake_directory).assets)
    listings = store.load("clean_listings").rows
    reviews = store.load("clean_reviews").rows
    embeddings = store.load("listing_text_embeddings")
    listing_text_count = sum(
        int(vectors.any(axis=1).sum()) for vectors in embeddings.vectors.values()
    )
    texts_per_second = measure_stock_rates(snapshot_directory)
    features = build_listing_features(listings, embeddings, REFERENCE_SETTINGS.features)
    dataset = InteractionDataset(features, store.load("stays"))
    text_count = len(reviews) + listing_text_count
    return {
        "filters": text_count / (texts_per_second["filters"] * cpu_count()),
        "embeddings": listing_text_count / texts_per_second["embedding"],
        "sentiment": reviews["text"].count() / texts_per_second["sentiment"],
        "towers": _estimate_tower_seconds(dataset),
        "ranker": _estimate_ranker_seconds(dataset),
    }


def _estimate_tower_seconds(dataset: InteractionDataset) -> float:
    settings = REFERENCE_SETTINGS.towers
    examples = build_examples_from_all_stays(dataset)
    model = TwoTower(dataset, settings, detect_embedding_backend())
    tower_examples = TowerExamples(dataset, examples, np.zeros(len(examples)), settings)
    objective = InBatchSoftmax(model, tower_examples)

    def compute_loss() -> Tensor:
        return objective(torch.randint(len(examples), (settings.batch_size,))).mean()

    step_count = settings.epochs * math.ceil(len(examples) / settings.batch_size)
    return step_count * _measure_step_seconds(objective, compute_loss)


def _estimate_ranker_seconds(dataset: InteractionDataset) -> float:
    settings = REFERENCE_SETTINGS.ranker
    batch_size = settings.batch_size
    network = RankerNetwork(
        dataset, np.zeros(1), np.zeros(1), np.ones(1), settings, detect_embedding_backend()
    )

    def compute_loss() -> Tensor:
        guest_indices = torch.randint(len(dataset.guest_ids), (batch_size,))
        listing_indices = torch.randint(dataset.listing_count, (batch_size, 1))
        pair_features = torch.rand(batch_size, 1, 1)
        scores = compute_mlp_scores(network, guest_indices, listing_indices, pair_features)
        return binary_cross_entropy_with_logits(scores, torch.rand(batch_size, 1).round())

    triplets = REFERENCE_SETTINGS.triplets
    pair_count = len(dataset.stays) * (1 + triplets.hard_negatives + triplets.random_negatives)
    step_count = settings.epochs * math.ceil(pair_count / batch_size)
    return step_count * _measure_step_seconds(network, compute_loss)


def _measure_step_seconds(model: nn.Module, compute_loss: Callable[[], Tensor]) -> float:
    """Time a few steps of AdamW with dense gradients, and return the fastest."""
    for module in model.modules():
        if isinstance(module, nn.EmbeddingBag):
            module.sparse = False
    optimiser = torch.optim.AdamW(model.parameters())
    durations = []
    # One more step for warm-up.
    for _ in range(1 + TIMED_STEP_COUNT):
        start_time = time.perf_counter()
        optimiser.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        durations.append(time.perf_counter() - start_time)
    return min(durations)
