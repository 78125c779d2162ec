"""A trained model: its data, towers, index and ranker."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from revue_core.common.errors import ReleaseError
from revue_core.data.bookings import create_empty_non_stays
from revue_core.data.calendar import Calendar
from revue_core.data.events import create_empty_events
from revue_core.features.components import select_user_classes
from revue_core.features.guest_id_map import create_empty_cross_market_stays
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import ListingFeatures
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.model.experiment_settings import ExperimentSettings
from revue_core.model.ranking_rules import RankingRules
from revue_core.model.settings import ModelSettings
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers


@dataclass(frozen=True)
class Model:
    """The data and trained parts that serving requires, as one artefact.

    The parts are checked by digest, because parts from different training runs would silently
    produce wrong scores.

    Raises:
        ReleaseError: If the parts were not trained together.
    """

    features: ListingFeatures
    stays: pl.DataFrame
    towers: Towers
    index: ListingIndex
    ranker: Ranker
    events: pl.DataFrame = field(default_factory=create_empty_events)
    cross_market_stays: pl.DataFrame = field(default_factory=create_empty_cross_market_stays)
    """The guests' stays in other markets. Like `calendar`, it can change without retraining."""
    calendar: Calendar = field(default_factory=Calendar.create_empty)
    non_stays: pl.DataFrame = field(default_factory=create_empty_non_stays)
    """Each guest and listing whose latest booking was declined, cancelled or a no-show."""
    rules: RankingRules = field(default_factory=RankingRules)
    """The business rules. `apply_rules` sets them, and adds their factors to `index`."""
    event_columns: dict[str, str | None] = field(default_factory=dict)
    """The events table's entry in `reading.columns`, which also applies to a query's activity."""
    experiment: ExperimentSettings = field(default_factory=ExperimentSettings)
    """The experiment that the export and the server run with this model as `live`."""
    variant_models: dict[str, Model] = field(default_factory=dict)
    """The weights of each release or trial that `experiment` names, with this model's data."""

    def __post_init__(self) -> None:
        if not self.towers.dataset_digest.startswith(self.features.digest):
            raise ReleaseError("The towers were trained on other listing features.")
        if self.index.towers_digest != self.towers.digest:
            raise ReleaseError("The index was built from other towers.")
        if self.ranker.towers_digest != self.towers.digest:
            raise ReleaseError("The ranker was trained on other towers' scores.")

    def __repr__(self) -> str:
        return (
            f"Model(listings={len(self.features.catalogue)}, stays={len(self.stays)}, "
            f"events={len(self.events)}, cross_market_stays={len(self.cross_market_stays)})"
        )

    @cached_property
    def city(self) -> InteractionDataset:
        """The interaction dataset, from which point-in-time features are computed."""
        dataset = InteractionDataset(
            self.features, self.stays, self.events, self.cross_market_stays
        )
        if self.towers.dataset_digest != dataset.digest:
            raise ReleaseError("The towers were trained on other stays.")
        return dataset

    @cached_property
    def pair_features(self) -> PairFeatureExtractor:
        """The extractor of the ranker's features, with the signal parameters that it stored."""
        ranker = self.ranker
        return PairFeatureExtractor(
            self.city, ranker.pair_settings, ranker.signals, ranker.feature_names
        )

    @property
    def user_classes(self) -> set[str]:
        """The `module:Class` names of the user code that serving or refitting this model runs."""
        configured_names = [*self.ranker.pair_settings.signals, *self.index.settings.sources]
        stored_names = [spec.name for spec in (*self.ranker.signals, *self.index.sources)]
        return select_user_classes([*configured_names, *stored_names])

    def require_trust(self, trust: Iterable[str]) -> None:
        """Reject a model that would run user code which the caller has not trusted.

        Args:
            trust: The `module:Class` names that may be imported, or a single name.

        Raises:
            ReleaseError: If `user_classes` has a name that is not in `trust`.
        """
        trusted_names = {trust} if isinstance(trust, str) else set(trust)
        if untrusted_names := sorted(self.user_classes - trusted_names):
            raise ReleaseError(
                f"This release runs code that is not ReVue's: {', '.join(untrusted_names)}. "
                "To allow it, pass these names in `trust` when you open the release."
            )

    @property
    def settings(self) -> ModelSettings:
        """The settings that the parts were trained with."""
        return ModelSettings(
            towers=self.towers.settings,
            index=self.index.settings,
            triplets=self.ranker.triplet_settings,
            pairs=self.ranker.pair_settings,
            ranker=self.ranker.settings,
        )
