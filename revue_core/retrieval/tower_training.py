"""Train the two-tower model."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from revue_core.common.threads import map_in_threads
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.training_examples import (
    TrainingExamples,
    build_examples_from_all_stays,
    sample_training_examples,
)
from revue_core.retrieval.collaborative import assign_time_buckets, compute_collaborative_vectors
from revue_core.retrieval.in_batch_softmax import InBatchSoftmax, TowerExamples
from revue_core.retrieval.retrieval_artefacts import COLLABORATIVE_TABLE, Towers
from revue_core.retrieval.settings import TowerSettings
from revue_core.retrieval.towers import COLLABORATIVE_GAIN, HistoryTower, TwoTower
from revue_core.training.embedding_tables import detect_embedding_backend
from revue_core.training.layers import collect_vocabularies
from revue_core.training.loop import use_seed
from revue_core.training.prior import Prior, get_training_end_date
from revue_core.training.settings import ComputeSettings
from revue_core.training.staged_training import StagedTrainer
from revue_core.training.torchrun import run_training
from revue_core.training.weights import (
    InitialWeights,
    apply_warm_start,
    export_weights,
    get_initial_weights,
)

# Collaborative vectors are dropped if their maximum logit contribution, the squared gain, is below
# this threshold: they would not justify their dimensions in the index.
MIN_COLLABORATIVE_LOGIT = 1.0
TIME_BUCKET_COUNT = 4


@dataclass(frozen=True, repr=False)
class TowerJob:
    """The inputs of one training run, which torchrun's workers load from files."""

    guest_mask: np.ndarray
    """Per guest: whether their examples are trained on."""
    settings: TowerSettings
    initial_weights: InitialWeights
    prior: Prior
    is_fold: bool = False
    """For cross-fitting: start from the linear weights of `prior`, and train the layers without
    a linear stage or validation."""


def train_towers(
    dataset: InteractionDataset,
    settings: TowerSettings,
    compute: ComputeSettings,
    warm_start: Towers | None = None,
    *,
    prior: Prior | None = None,
) -> Towers:
    """Train the two-tower model.

    Args:
        dataset: The training data.
        settings: The architecture, the loss and the optimiser.
        compute: The devices and processes to train on.
        warm_start: Towers whose weights initialise training.
        prior: Linear weights from other markets, which staged training starts from and
            regularises towards.

    Raises:
        SettingsError: If `warm_start` has another architecture.
    """
    all_guests_mask = np.ones(len(dataset.guest_ids), bool)
    initial_weights = get_initial_weights(warm_start, settings)
    job = TowerJob(all_guests_mask, settings, initial_weights, prior or Prior())
    return run_training(_run_tower_job, dataset, job, compute)


def train_fold_towers(
    dataset: InteractionDataset, towers: Towers, guest_mask: np.ndarray, compute: ComputeSettings
) -> Towers:
    """Retrain the layers of `towers` from scratch on the guests in `guest_mask`."""
    no_warm_start = get_initial_weights(None, towers.settings)
    prior = Prior(tower_weights=towers.linear_weights)
    job = TowerJob(guest_mask, towers.settings, no_warm_start, prior, is_fold=True)
    return run_training(_run_tower_job, dataset, job, compute)


def _run_tower_job(dataset: InteractionDataset, job: TowerJob, compute: ComputeSettings) -> Towers:
    return _TowerTrainingRun(dataset, job, compute).train()


class _TowerTrainingRun:
    """Holds the examples of one job, which all of its stages share."""

    def __init__(self, dataset: InteractionDataset, job: TowerJob, compute: ComputeSettings):
        settings = job.settings
        self._dataset = dataset
        self._job = job
        self._is_staged = settings.staged_training and settings.guest == "history"

        examples = _sample_examples(dataset, settings)
        # Assign buckets before selecting the fold, so that all folds share collaborative vectors.
        self._bucket_days, buckets = assign_time_buckets(examples.as_of_days, TIME_BUCKET_COUNT)
        keep_mask = job.guest_mask[examples.guest_indices]
        examples = examples[keep_mask]
        self._example_count = examples.distinct_count
        self._examples = TowerExamples(dataset, examples, buckets[keep_mask], settings)

        # Scale `min_steps`, so that a fold trains for as many epochs as the final towers do.
        min_steps = math.ceil(settings.min_steps * job.guest_mask.mean())
        settings = settings.model_copy(update={"min_steps": min_steps})
        self._trainer = StagedTrainer("Towers", examples, settings.batch_size, settings, compute)

    def train(self) -> Towers:
        dataset, job = self._dataset, self._job
        linear_weights = dict(job.prior.tower_weights) if self._is_staged else {}
        if self._is_staged and not job.is_fold:
            linear_weights = self._fit_linear_weights(linear_weights)
            model = self._fit_layers_if_validated(linear_weights)
        else:
            objective = self._build_objective(linear_weights, with_layers=True)
            self._trainer.fit_all_examples(objective)
            model = objective.model

        weights = export_weights(model)
        if COLLABORATIVE_GAIN in linear_weights:
            # Serving uses the vectors from all stays, in place of those per time bucket.
            weights[COLLABORATIVE_TABLE] = compute_collaborative_vectors(
                dataset, job.settings.collaborative_dim, dataset.as_of_day
            )
        return Towers(
            weights=weights,
            vocabularies=collect_vocabularies(model, dataset),
            losses=self._trainer.losses,
            backend=detect_embedding_backend(),
            settings=job.settings,
            dataset_digest=dataset.digest,
            linear_weights=linear_weights,
            example_count=self._example_count,
            training_end_date=get_training_end_date(dataset, job.prior),
        )

    @property
    def _has_enough_examples(self) -> bool:
        return self._example_count >= self._job.settings.min_examples_for_layers

    def _fit_linear_weights(self, prior_weights: dict[str, float]) -> dict[str, float]:
        """Fit the linear weights, and omit `COLLABORATIVE_GAIN` if its vectors are dropped."""
        settings = self._job.settings
        initial_weights = dict(prior_weights)
        # The value of collaborative filtering differs by market, so its gain is not transferred.
        initial_weights.pop(COLLABORATIVE_GAIN, None)
        if self._has_enough_examples and settings.collaborative_dim:
            # Start at half of the threshold, so that only the data can raise the gain above it.
            initial_weights[COLLABORATIVE_GAIN] = math.log(MIN_COLLABORATIVE_LOGIT / 2) / 2
        penalty = settings.linear_penalty / max(self._example_count, 1)
        objective = self._build_objective(initial_weights, with_layers=False, penalty=penalty)
        self._trainer.fit_linear_weights(objective)

        linear_weights = objective.model.get_linear_weights()
        log_gain = linear_weights.get(COLLABORATIVE_GAIN, -math.inf)
        if math.exp(2 * log_gain) < MIN_COLLABORATIVE_LOGIT:
            linear_weights.pop(COLLABORATIVE_GAIN, None)
        return linear_weights

    def _fit_layers_if_validated(self, linear_weights: dict[str, float]) -> TwoTower:
        """Return a model with layers fitted to all examples, or none if they fail validation."""
        with_layers = self._has_enough_examples and self._trainer.validate_layers(
            self._build_objective(linear_weights, with_layers=True)
        )
        objective = self._build_objective(linear_weights, with_layers)
        if with_layers:
            with self._trainer.discard_losses():
                self._trainer.fit_all_examples(objective)
        return objective.model

    def _build_objective(
        self, linear_weights: dict[str, float], with_layers: bool, penalty: float = 0.0
    ) -> InBatchSoftmax:
        """Build the loss of a newly initialised model that has the given `linear_weights`."""
        dataset, settings = self._dataset, self._job.settings
        uses_collaborative = COLLABORATIVE_GAIN in linear_weights
        collaborative_vectors = self._bucketed_collaborative_vectors if uses_collaborative else None
        with use_seed(settings.seed):
            backend = detect_embedding_backend()
            model = TwoTower(dataset, settings, backend, with_layers, collaborative_vectors)
        if with_layers:
            apply_warm_start(model, collect_vocabularies(model, dataset), self._job.initial_weights)
            if settings.staged_training and isinstance(model.guest_tower, HistoryTower):
                # The layers of a warm start have not been validated on this dataset.
                model.guest_tower.zero_initialise_projection()
        model.set_linear_weights(linear_weights)
        return InBatchSoftmax(model, self._examples, penalty)

    @cached_property
    def _bucketed_collaborative_vectors(self) -> np.ndarray:
        """Per listing: its collaborative vectors as of each time bucket, concatenated."""
        dim = self._job.settings.collaborative_dim
        get_vectors = partial(self._dataset.derived, compute_collaborative_vectors, dim)
        return np.hstack(map_in_threads(get_vectors, self._bucket_days))


def _sample_examples(dataset: InteractionDataset, settings: TowerSettings) -> TrainingExamples:
    if settings.guest == "id":
        return build_examples_from_all_stays(dataset)
    # In a small dataset, sample each stay as of several days, rather than repeat one example for
    # many epochs.
    stay_count = int(dataset.stay_is_warm_first_visit.sum())
    min_count = settings.min_steps * settings.batch_size // 2
    example_count = min(max(stay_count, min_count), settings.max_trips)
    rng = np.random.default_rng(settings.seed)
    return sample_training_examples(dataset, example_count, settings.max_lead_days, rng)
