"""Compute the ranker's point-in-time features of guest-listing pairs, from a set of signals."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from revue_core.common.errors import ReleaseError, SettingsError
from revue_core.features.components import (
    ComponentSpec,
    create_component,
    describe_component,
    restore_component,
)
from revue_core.features.guest_histories import GuestHistories, build_anonymous_history
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_selection import explain_pairs
from revue_core.features.reason_types import Explanation
from revue_core.features.settings import PairSettings
from revue_core.features.signals import BUILT_IN_SIGNALS
from revue_core.features.signals.protocol import ALL_ZERO, Pairs, Signal

# The two-tower score is the feature `affinity` of the pseudo-signal `towers`.
TOWERS_SIGNAL = "towers"
AFFINITY_FEATURE = "affinity"
# The query's kind. It belongs to the same pseudo-signal, so that any choice of signals has it.
IN_SESSION_FEATURE = "in_session"
# The towers only approximate distance, host and similarity, so the exact features start with most
# of the weight.
AFFINITY_START_WEIGHT = 0.1
SIGNAL_ATTRIBUTES = ("features", "reasons", "start_weights")


class PairFeatureExtractor:
    """Computes pair features with the same code for training, evaluation and serving.

    Args:
        dataset: The market's interactions.
        settings: The signals to compute, in their current versions, for a new ranker.
        signal_specs: A trained ranker's stored signals, which override `settings`.
        feature_names: A trained ranker's input features. None for a new ranker,
            which uses all features of the signals.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        settings: PairSettings,
        signal_specs: Sequence[ComponentSpec] = (),
        feature_names: Sequence[str] | None = None,
    ):
        self._dataset = dataset
        self._signals: dict[str, Signal]
        if feature_names is None:
            self._signals = {
                name: create_component(name, BUILT_IN_SIGNALS) for name in settings.signals
            }
        else:
            self._signals = {
                spec.name: restore_component(spec, BUILT_IN_SIGNALS) for spec in signal_specs
            }
        signal_by_feature = self._map_features_to_signals()
        if feature_names is None and not len(dataset.event_records):
            self._drop_untrainable_features(signal_by_feature)
        else:
            signal_by_feature.setdefault(IN_SESSION_FEATURE, TOWERS_SIGNAL)
        self.names = tuple(signal_by_feature if feature_names is None else feature_names)
        """The feature names, in the order of the output's last axis."""
        if missing := sorted(set(self.names) - set(signal_by_feature)):
            raise ReleaseError(f"No signal yields {', '.join(missing)}, which the ranker reads.")
        self.signal_names = tuple(signal_by_feature[name] for name in self.names)
        """Per feature: the name of its signal."""
        self._feature_indices = {name: index for index, name in enumerate(self.names)}

    def __call__(
        self, histories: GuestHistories, candidates: np.ndarray, affinity: np.ndarray
    ) -> np.ndarray:
        """Compute the features of a batch.

        Args:
            histories: One history per guest.
            candidates: Listing indices, of shape (guests, candidates).
            affinity: The two-tower score of each candidate.

        Returns:
            Float32 values, of shape (guests, candidates, features).
        """
        feature_indices = self._feature_indices
        features = np.zeros((len(self.names), *candidates.shape), np.float32)
        features[feature_indices[AFFINITY_FEATURE]] = affinity
        if IN_SESSION_FEATURE in feature_indices:
            features[feature_indices[IN_SESSION_FEATURE]] = histories.context.is_in_session[:, None]
        pairs = Pairs(self._dataset, histories, candidates)
        for signal in self._signals.values():
            for name, values in signal.features(pairs):
                # A signal may yield features that were added after the ranker was trained.
                if name in feature_indices and values is not ALL_ZERO:
                    features[feature_indices[name]] = values
        return features.transpose(1, 2, 0)

    @property
    def signal_specs(self) -> tuple[ComponentSpec, ...]:
        """The specs that a ranker stores, from which later ReVue versions restore the signals."""
        return tuple(describe_component(name, signal) for name, signal in self._signals.items())

    @property
    def start_weights(self) -> tuple[float, ...]:
        """Per feature: the ranker's initial linear weight."""
        patterns = {name: signal.start_weights for name, signal in self._signals.items()}
        patterns[TOWERS_SIGNAL] = {AFFINITY_FEATURE: AFFINITY_START_WEIGHT}
        return self._match_patterns(patterns)

    @property
    def weight_signs(self) -> tuple[float, ...]:
        """Per feature: the sign constraint that its signal declares: 1, -1, or 0 for none."""
        patterns = {
            name: getattr(signal, "weight_signs", {}) for name, signal in self._signals.items()
        }
        patterns[TOWERS_SIGNAL] = {}
        return self._match_patterns(patterns)

    def explain(
        self, histories: GuestHistories, candidates: np.ndarray, lifts: Mapping[str, np.ndarray]
    ) -> list[list[Explanation]]:
        """Explain each pair with the reasons of the signals that raised its score most.

        Args:
            histories: One history per guest.
            candidates: Listing indices, of shape (guests, candidates).
            lifts: By signal name: its contribution to each candidate's score.

        Returns:
            One list per pair, in row-major order.
        """
        signal_lifts = [
            (signal, lifts[name]) for name, signal in self._signals.items() if name in lifts
        ]
        return explain_pairs(Pairs(self._dataset, histories, candidates), signal_lifts)

    def _drop_untrainable_features(self, signal_by_feature: dict[str, str]) -> None:
        """Drop the features that need events to learn a weight, and the signals left with none."""
        for signal_name, signal in list(self._signals.items()):
            if getattr(signal, "learns_from_events", False):
                names = [name for name, owner in signal_by_feature.items() if owner == signal_name]
                for name in set(names) - set(signal.start_weights):
                    del signal_by_feature[name]
                if not signal.start_weights:
                    del self._signals[signal_name]

    def _match_patterns(
        self, patterns_by_signal: Mapping[str, Mapping[str, float]]
    ) -> tuple[float, ...]:
        """Return per feature the value of its signal's first matching glob pattern, or 0."""
        values = []
        for name, signal_name in zip(self.names, self.signal_names, strict=True):
            patterns = patterns_by_signal[signal_name]
            matches = (value for pattern, value in patterns.items() if fnmatchcase(name, pattern))
            values.append(next(matches, 0.0))
        return tuple(values)

    def _map_features_to_signals(self) -> dict[str, str]:
        """Discover each signal's feature names by evaluating it on one dummy pair."""
        candidates = np.zeros((1, 1), np.int64)
        history = build_anonymous_history(self._dataset, candidates[0])
        pairs = Pairs(self._dataset, history, candidates)
        signal_by_feature = {AFFINITY_FEATURE: TOWERS_SIGNAL}
        for signal_name, signal in self._signals.items():
            if missing := [name for name in SIGNAL_ATTRIBUTES if not hasattr(signal, name)]:
                raise SettingsError(f"The signal {signal_name} lacks {', '.join(missing)}.")
            for name, _ in signal.features(pairs):
                if name in signal_by_feature:
                    raise SettingsError(
                        f"The signals {signal_by_feature[name]} and {signal_name} both yield "
                        f"the feature {name}."
                    )
                signal_by_feature[name] = signal_name
        return signal_by_feature
