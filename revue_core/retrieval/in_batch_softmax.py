"""The towers' loss: a sampled softmax over in-batch and uniform negatives, with logQ correction."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from revue_core.common.threads import map_in_threads
from revue_core.features.dropout import build_training_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import RecordSegments
from revue_core.features.training_examples import TrainingExamples
from revue_core.retrieval.guest_tower import (
    InteractionBatch,
    compute_guest_embeddings,
    compute_session_features,
)
from revue_core.retrieval.popularity_score import build_popularity_matrix, round_to_monthly_grid
from revue_core.retrieval.settings import TowerSettings
from revue_core.retrieval.towers import TwoTower
from revue_core.training.layers import create_transient_buffer

MASKED_LOGIT = -1e4


class TowerExamples(nn.Module):
    """The training examples and their point-in-time inputs, as buffers on the training device.

    Args:
        dataset: The training data.
        examples: The guests, their days and their positive listings.
        time_buckets: Per example: the time bucket whose collaborative vectors it may use.
        settings: The towers' settings.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        examples: TrainingExamples,
        time_buckets: np.ndarray,
        settings: TowerSettings,
    ):
        super().__init__()
        self.settings = settings
        self.listing_count = dataset.listing_count
        histories = build_training_histories(
            dataset, examples.guest_indices, examples.as_of_days, examples.context
        )
        self.guest_indices = create_transient_buffer(histories.guest_indices)
        self.positive_indices = create_transient_buffer(examples.listing_indices)
        self.time_buckets = create_transient_buffer(time_buckets)
        uses_history = settings.guest == "history"
        events = histories.events
        self.has_events = uses_history and len(events.record_indices) > 0
        self.stays = _InteractionBuffers(histories, histories.stars, is_enabled=uses_history)
        self.events = _InteractionBuffers(
            events, events.kind_indices, self.has_events, compute_session_features(histories)
        )
        if settings.demand and len(examples):
            grid_days, month_indices = round_to_monthly_grid(dataset, examples.as_of_days)
            self.month_indices = create_transient_buffer(month_indices)
            get_matrix = partial(dataset.derived, build_popularity_matrix)
            matrices = map_in_threads(get_matrix, grid_days.tolist())
            self.popularity = create_transient_buffer(np.stack(matrices, axis=1, dtype=np.float16))
            """Of shape (listings, months, features)."""
            has_opened = dataset.opening_day[:, None] <= grid_days
            has_closed = dataset.closing_day[:, None] <= grid_days
            self.is_open = create_transient_buffer(has_opened & ~has_closed)
            """Of shape (listings, months)."""
            positive_counts = np.bincount(examples.listing_indices, minlength=dataset.listing_count)
            positive_frequencies = (positive_counts / len(examples)).astype(np.float32)
            self.positive_frequencies = create_transient_buffer(positive_frequencies)


class _GatheredInteractions(NamedTuple):
    """An `InteractionBatch` whose listings are not embedded yet."""

    lengths: Tensor
    segment_ids: Tensor
    """Per interaction: the position of its example in the batch."""
    listing_indices: Tensor
    age_days: Tensor
    attributes: Tensor
    session_features: Tensor | None

    def attach_vectors(self, listing_vectors: Tensor) -> InteractionBatch:
        return InteractionBatch(
            self.lengths, listing_vectors, self.age_days, self.attributes, self.session_features
        )


class _InteractionBuffers(nn.Module):
    """The past stays or events of all examples. Unless `is_enabled`, every segment is empty."""

    def __init__(
        self,
        segments: RecordSegments,
        attributes: np.ndarray,
        is_enabled: bool,
        session_features: np.ndarray | None = None,
    ):
        super().__init__()
        lengths = segments.lengths if is_enabled else np.zeros_like(segments.lengths)
        self.offsets = create_transient_buffer(segments.offsets)
        self.lengths = create_transient_buffer(lengths)
        self.listing_indices = create_transient_buffer(segments.listing_indices)
        self.age_days = create_transient_buffer(segments.age_days)
        self.attributes = create_transient_buffer(attributes)
        self.session_features = (
            None if session_features is None else create_transient_buffer(session_features)
        )

    def forward(self, batch: Tensor) -> _GatheredInteractions:
        lengths = self.lengths[batch]
        segment_ids = torch.repeat_interleave(lengths)
        batch_offsets = lengths.cumsum(0) - lengths
        shifts = self.offsets[batch] - batch_offsets
        positions = shifts[segment_ids] + torch.arange(len(segment_ids), device=batch.device)
        return _GatheredInteractions(
            lengths,
            segment_ids,
            self.listing_indices[positions],
            self.age_days[positions],
            self.attributes[positions],
            None if self.session_features is None else self.session_features[positions],
        )


class InBatchSoftmax(nn.Module):
    """The cross-entropy of each example's positive against in-batch and uniform negatives.

    Args:
        model: The towers to train.
        examples: The examples that a batch indexes into.
        penalty: The coefficient of an L2 penalty on the change of `model`'s linear weights from
            their values at construction.
    """

    def __init__(self, model: TwoTower, examples: TowerExamples, penalty: float = 0.0):
        super().__init__()
        self.model = model
        self.examples = examples
        self.penalty = penalty
        initial_weights = model.concat_linear_weights().detach()
        self.initial_linear_weights = nn.Buffer(initial_weights, persistent=False)

    def forward(self, batch: Tensor) -> Tensor:
        examples = self.examples
        settings = examples.settings
        uniform_negatives = torch.randint(
            examples.listing_count, (settings.uniform_negatives,), device=batch.device
        )
        samples = torch.cat([examples.positive_indices[batch], uniform_negatives])
        candidates, columns, sample_counts = samples.unique(return_inverse=True, return_counts=True)
        labels = columns[: len(batch)]

        stays = examples.stays(batch)
        guest_vectors, candidate_vectors = self._embed_batch(batch, candidates, stays)
        logits = (guest_vectors / settings.temperature) @ candidate_vectors.T
        if settings.demand:
            logits = logits + self._compute_logit_offsets(batch, candidates, labels)
        else:
            # Equivalent to one logit column per sample, including duplicates.
            logits = logits + sample_counts.log()

        # A listing in the guest's history is not a negative.
        stay_columns = torch.searchsorted(candidates, stays.listing_indices)
        stay_columns = stay_columns.clamp(max=len(candidates) - 1)
        is_candidate = candidates[stay_columns] == stays.listing_indices
        logits[stays.segment_ids[is_candidate], stay_columns[is_candidate]] = MASKED_LOGIT

        losses = cross_entropy(logits, labels, reduction="none")
        weight_deltas = self.model.concat_linear_weights() - self.initial_linear_weights
        return losses + self.penalty * weight_deltas.square().sum()

    def _embed_batch(
        self, batch: Tensor, candidates: Tensor, stays: _GatheredInteractions
    ) -> tuple[Tensor, Tensor]:
        """Return the vectors of the guests and the candidates, embedding each listing once."""
        examples = self.examples
        listing_tower = self.model.listing_tower
        events = examples.events(batch)
        index_groups = [candidates, stays.listing_indices, events.listing_indices]
        unique_indices, inverse = torch.cat(index_groups).unique(return_inverse=True)
        vectors = listing_tower(unique_indices).index_select(0, inverse)
        group_sizes = [len(group) for group in index_groups]
        candidate_vectors, stay_vectors, event_vectors = vectors.split(group_sizes)
        guest_vectors = compute_guest_embeddings(
            self.model.guest_tower,
            examples.guest_indices[batch],
            stays.attach_vectors(stay_vectors),
            events.attach_vectors(event_vectors) if examples.has_events else None,
        )
        if listing_tower.collaborative is not None:
            # The last columns hold the collaborative vectors of every time bucket. Zero all but
            # those of the example's own bucket, to prevent data leakage.
            width = listing_tower.collaborative.output_dim
            bucket_width = examples.settings.collaborative_dim
            column_buckets = torch.arange(width, device=batch.device) // bucket_width
            is_visible = column_buckets == examples.time_buckets[batch, None]
            other_width = guest_vectors.shape[1] - width
            guest_vectors = guest_vectors * pad(is_visible, (other_width, 0), value=True)
        return guest_vectors, candidate_vectors

    def _compute_logit_offsets(self, batch: Tensor, candidates: Tensor, labels: Tensor) -> Tensor:
        """Return point-in-time popularity minus logQ, with closed listings masked as negatives.

        Q is the probability that a listing is sampled into a batch at least once.
        """
        examples = self.examples
        month_indices = examples.month_indices[batch]
        expected_in_batch = len(batch) * examples.positive_frequencies[candidates]
        expected_uniform = examples.settings.uniform_negatives / examples.listing_count
        log_q = (-torch.expm1(-(expected_in_batch + expected_uniform))).log()
        popularity = (examples.popularity[candidates].float() @ self.model.popularity_weights).T
        offsets_by_month = (popularity - log_q).contiguous()
        is_closed = (~examples.is_open[candidates]).T.contiguous().index_select(0, month_indices)
        is_closed[torch.arange(len(batch), device=batch.device), labels] = False
        return offsets_by_month.index_select(0, month_indices).masked_fill(is_closed, MASKED_LOGIT)
