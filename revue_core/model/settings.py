"""The settings of a model's parts, as one object."""

from revue_core.common.settings_group import SettingsGroup
from revue_core.features.settings import PairSettings
from revue_core.ranking.settings import RankerSettings, TripletSettings
from revue_core.retrieval.settings import IndexSettings, TowerSettings


class ModelSettings(SettingsGroup):
    """The settings that `fit_model` reads."""

    towers: TowerSettings = TowerSettings()
    index: IndexSettings = IndexSettings()
    triplets: TripletSettings = TripletSettings()
    pairs: PairSettings = PairSettings()
    ranker: RankerSettings = RankerSettings()

    @property
    def component_names(self) -> list[str]:
        """The names of the signals and candidate sources. A run trusts these user classes."""
        return [*self.pairs.signals, *self.index.sources]
