"""Candidate sources besides the towers. Each is one class, named in `index.sources`."""

from revue_core.features.components import ComponentRegistry
from revue_core.retrieval.sources.activity_sources import CrossMarketSource, ViewedListingsSource
from revue_core.retrieval.sources.covisitation_source import CovisitationSource
from revue_core.retrieval.sources.protocol import CandidateSource, Nominations
from revue_core.retrieval.sources.session_sources import BrowsedAreasSource, LatestViewsSource

__all__ = ["BUILT_IN_SOURCES", "CandidateSource", "Nominations"]

# Append a new version of a source to its list: stored releases still need the earlier versions.
BUILT_IN_SOURCES: ComponentRegistry[CandidateSource] = {
    "covisited": [CovisitationSource],
    "viewed": [ViewedListingsSource, LatestViewsSource],
    "browsed": [BrowsedAreasSource],
    "elsewhere": [CrossMarketSource],
}
