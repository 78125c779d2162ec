"""Train the ranker."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from revue_core.common.errors import LakeError
from revue_core.features.dropout import has_optional_inputs
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.ranking.cold_start_boost import apply_cold_start_boost
from revue_core.ranking.ranker_losses import LinearLoss, MlpLoss
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.ranker_scoring import (
    compute_linear_weights,
)
from revue_core.ranking.ranker_transfer import load_prior_layers
from revue_core.ranking.ranking_artefacts import Ranker, RankerDataset
from revue_core.ranking.settings import RankerSettings
from revue_core.training.embedding_tables import detect_embedding_backend
from revue_core.training.layers import collect_vocabularies
from revue_core.training.loop import use_seed
from revue_core.training.prior import Prior, PriorRanker, get_training_end_date
from revue_core.training.settings import ComputeSettings
from revue_core.training.staged_training import StagedTrainer
from revue_core.training.torchrun import run_training
from revue_core.training.weights import (
    InitialWeights,
    apply_warm_start,
    export_weights,
    get_initial_weights,
)

MAX_PAIRS_FOR_MOMENTS = 200_000
# Keeps a nearly constant feature from getting a large weight from noise.
MIN_FEATURE_SCALE = 0.3
# The maximum standard deviation of a feature that is treated as constant.
MAX_CONSTANT_STD = 1e-4
# A market starts from another's whole ranker if that had this many times its own examples.
MIN_TRANSFER_SIZE_RATIO = 2
# Transferred layers are fine-tuned at this fraction of the learning rate, which also slows decay.
FINE_TUNING_RATE_FACTOR = 0.1
LISTS_PER_EVALUATION_BATCH = 256


@dataclass(frozen=True, repr=False)
class RankerJob:
    """The inputs of one training run, which torchrun's workers load from files."""

    ranker_dataset: RankerDataset
    settings: RankerSettings
    initial_weights: InitialWeights
    prior: Prior


def train_ranker(
    dataset: InteractionDataset,
    ranker_dataset: RankerDataset,
    settings: RankerSettings,
    compute: ComputeSettings,
    warm_start: Ranker | None = None,
    *,
    prior: Prior | None = None,
) -> Ranker:
    """Train the ranker, and calibrate its cold-start boost.

    Args:
        dataset: The dataset that `ranker_dataset` was built from.
        ranker_dataset: The training lists and their pair features.
        settings: The architecture, the loss and the optimiser.
        compute: The devices and processes to train on.
        warm_start: A ranker whose weights initialise training.
        prior: Weights from other markets, which staged training starts from and
            regularises towards.

    Raises:
        LakeError: If `ranker_dataset` was built from another dataset.
        SettingsError: If `warm_start` has another architecture.
    """
    if not ranker_dataset.triplets.towers_digest.startswith(dataset.digest):
        raise LakeError("ranker_dataset was built from other listings or stays; build it again.")
    if prior is None or not settings.staged_training:
        prior = Prior()
    job = RankerJob(ranker_dataset, settings, get_initial_weights(warm_start, settings), prior)
    return run_training(_run_ranker_job, dataset, job, compute)


def _run_ranker_job(
    dataset: InteractionDataset, job: RankerJob, compute: ComputeSettings
) -> Ranker:
    return _RankerTrainingRun(dataset, job, compute).train()


class _RankerTrainingRun:
    """Holds the feature statistics and constraints of one job, which all of its stages share."""

    def __init__(self, dataset: InteractionDataset, job: RankerJob, compute: ComputeSettings):
        self._dataset = dataset
        self._job = job
        self._feature_means, self._feature_stds = _compute_feature_moments(job.ranker_dataset)
        self._signs = _get_sign_constraints(dataset, job)
        self._source = self._select_transfer_source()
        settings = job.settings
        if self._source:
            learning_rate = FINE_TUNING_RATE_FACTOR * settings.learning_rate
            settings = settings.model_copy(update={"learning_rate": learning_rate})
        triplets = job.ranker_dataset.triplets
        lists_per_batch = max(settings.batch_size // triplets.listing_indices.shape[1], 1)
        self._trainer = StagedTrainer(
            "Ranker", triplets.examples, lists_per_batch, settings, compute
        )

    def train(self) -> Ranker:
        dataset, job = self._dataset, self._job
        ranker_dataset = job.ranker_dataset
        network = self._fit_network()

        # The MLP's weights for constant and sign-constrained features are untrained, so zero
        # them. Those features then affect only the linear model. In transferred layers, the
        # other market has trained the weights for this market's constant features.
        has_variance = self._feature_stds > MAX_CONSTANT_STD
        is_untrained = ~has_variance & (self._source is None)
        is_linear_only = torch.from_numpy(is_untrained | (self._signs != 0))
        network.pair_projection.weight.detach()[:, is_linear_only] = 0

        linear_weights = {}
        if job.settings.staged_training:
            weights = compute_linear_weights(network).tolist()
            named_weights = zip(ranker_dataset.feature_names, weights, strict=True)
            linear_weights = dict(compress(named_weights, has_variance))
        ranker = Ranker(
            weights=export_weights(network),
            vocabularies=collect_vocabularies(network, dataset),
            feature_names=ranker_dataset.feature_names,
            losses=self._trainer.losses,
            settings=job.settings,
            pair_settings=ranker_dataset.settings,
            triplet_settings=ranker_dataset.triplets.settings,
            towers_digest=ranker_dataset.triplets.towers_digest,
            signals=ranker_dataset.signals,
            linear_weights=linear_weights,
            example_count=ranker_dataset.triplets.distinct_stay_count,
            prior_example_count=job.prior.example_count,
            training_end_date=get_training_end_date(dataset, job.prior),
            transferred_example_count=self._source.example_count if self._source else 0,
        )
        return apply_cold_start_boost(dataset, ranker, ranker_dataset)

    def _select_transfer_source(self) -> PriorRanker | None:
        """Return the prior's whole ranker, unless this market's lists favour the linear prior."""
        job = self._job
        source = job.prior.whole_ranker
        example_count = job.ranker_dataset.triplets.distinct_stay_count
        if (
            source is None
            or source.example_count < MIN_TRANSFER_SIZE_RATIO * example_count
            or job.settings.layers not in (None, source.hidden_widths)
            or job.settings.embedding_dim
            or job.initial_weights.weights
        ):
            return None
        transferred_loss, linear_loss = (
            _evaluate_lists(self._build_mlp_loss(self._build_network(start)).eval(), job).sum()
            for start in (source, None)
        )
        return source if transferred_loss <= linear_loss else None

    def _fit_network(self) -> RankerNetwork:
        settings, ranker_dataset = self._job.settings, self._job.ranker_dataset
        trainer = self._trainer
        if not settings.staged_training:
            network = self._build_network(None)
            trainer.fit_all_examples(self._build_mlp_loss(network))
            return network
        if ranker_dataset.triplets.distinct_stay_count < settings.min_examples_for_layers:
            return self._fit_linear_model(len(ranker_dataset))

        # Fit the linear weights on the training split only, to keep the validation loss unbiased.
        validation_network = self._fit_linear_model(trainer.train_split_size)
        with_layers = trainer.validate_layers(self._build_mlp_loss(validation_network))
        with trainer.discard_losses():
            network = self._fit_linear_model(len(ranker_dataset))
            if with_layers:
                trainer.fit_all_examples(self._build_mlp_loss(network))
        return network

    def _fit_linear_model(self, list_count: int) -> RankerNetwork:
        """Return a new network whose linear weights are fitted to the first `list_count` lists."""
        network = self._build_network(self._source)
        job = self._job
        residuals = torch.zeros(())
        if self._source:
            # The transferred layers are frozen in this stage, so their scores are constant offsets.
            residuals = _evaluate_lists(self._build_mlp_loss(network).eval().compute_residuals, job)
        objective = LinearLoss(network, job.ranker_dataset, job.settings, self._signs)
        objective.score_offsets = objective.score_offsets + residuals
        self._trainer.fit_linear_weights(objective, list_count)
        objective.project_weights()
        return network

    def _build_network(self, source: PriorRanker | None) -> RankerNetwork:
        dataset, job = self._dataset, self._job
        settings, feature_names = job.settings, job.ranker_dataset.feature_names
        if settings.staged_training:
            default_weights = job.ranker_dataset.initial_weights
            linear_weights = job.prior.blend_ranker_weights(feature_names, default_weights)
        else:
            linear_weights = np.zeros(len(feature_names))
        if source:
            settings = settings.model_copy(update={"layers": source.hidden_widths})
            named_weights = zip(feature_names, linear_weights, strict=True)
            linear_weights = np.array([source.linear_weights.get(*item) for item in named_weights])
        scales = self._feature_stds.clip(min=MIN_FEATURE_SCALE)
        example_count = job.ranker_dataset.triplets.distinct_stay_count
        with use_seed(settings.seed):
            backend = detect_embedding_backend()
            network = RankerNetwork(
                dataset,
                linear_weights,
                self._feature_means,
                scales,
                settings,
                backend,
                example_count,
            )
        apply_warm_start(network, collect_vocabularies(network, dataset), job.initial_weights)
        if source:
            load_prior_layers(network, source, feature_names, is_readable=self._signs == 0)
        elif settings.staged_training:
            # This includes the layers of a warm start, which are not validated on this dataset.
            network.zero_initialise_layers()
        return network

    def _build_mlp_loss(self, network: RankerNetwork) -> MlpLoss:
        return MlpLoss(network, self._job.ranker_dataset, self._job.settings, self._signs)


@torch.no_grad()
def _evaluate_lists(function: Callable[[Tensor], Tensor], job: RankerJob) -> Tensor:
    """Concatenate the results of `function` for all batches of list indices."""
    batches = torch.arange(len(job.ranker_dataset)).split(LISTS_PER_EVALUATION_BATCH)
    return torch.cat([function(batch) for batch in batches])


def _compute_feature_moments(ranker_dataset: RankerDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation, from a subsample of the lists."""
    listing_indices = ranker_dataset.triplets.listing_indices
    stride = listing_indices.size // MAX_PAIRS_FOR_MOMENTS + 1
    sample = ranker_dataset.pair_features[::stride][listing_indices[::stride] != PADDING]
    if not len(sample):
        return np.zeros(sample.shape[1]), np.zeros(sample.shape[1])
    return sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)


def _get_sign_constraints(dataset: InteractionDataset, job: RankerJob) -> np.ndarray:
    """Return per feature the sign that its weight must have: 1, -1, or 0 for any.

    Correlated features can get weights of opposite signs, which cancel only while a query has both
    inputs. So signs are constrained if the dataset has inputs that a query may lack.
    """
    ranker_dataset = job.ranker_dataset
    signs = np.zeros(len(ranker_dataset.feature_names))
    if job.settings.staged_training and has_optional_inputs(dataset):
        extractor = PairFeatureExtractor(
            dataset, ranker_dataset.settings, ranker_dataset.signals, ranker_dataset.feature_names
        )
        signs[:] = extractor.weight_signs
    return signs
