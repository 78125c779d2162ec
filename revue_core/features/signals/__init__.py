"""Signals: classes that each provide pair features, their initial weights and their reasons."""

from revue_core.features.components import ComponentRegistry
from revue_core.features.reason_types import Reason
from revue_core.features.signals.booking_fit import (
    BookingFitSignal,
    ImputedBookingFitSignal,
    UnknownPartyBookingFitSignal,
)
from revue_core.features.signals.content_similarity import (
    AttributeSimilaritySignal,
    TextSimilaritySignal,
)
from revue_core.features.signals.coview_counts import CoviewSignal
from revue_core.features.signals.covisit_counts import CovisitSignal
from revue_core.features.signals.cross_market_fit import CrossMarketSignal
from revue_core.features.signals.distance import DistanceSignal
from revue_core.features.signals.event_affinity import EventSignal
from revue_core.features.signals.first_visit_popularity import FirstVisitPopularitySignal
from revue_core.features.signals.group_covisits import GroupCovisitSignal
from revue_core.features.signals.host import HostSignal
from revue_core.features.signals.language import LanguageSignal
from revue_core.features.signals.listing_popularity import PopularitySignal, SentimentSignal
from revue_core.features.signals.normalised_covisits import NormalisedCovisitSignal
from revue_core.features.signals.party_fit import PartySignal
from revue_core.features.signals.popularity_trend import PopularityTrendSignal
from revue_core.features.signals.protocol import Features, Pairs, Reasons, Signal
from revue_core.features.signals.proximity import ProximitySignal
from revue_core.features.signals.season_fit import SeasonSignal
from revue_core.features.signals.session_recency import SessionSignal
from revue_core.features.signals.term_similarity import TermSimilaritySignal
from revue_core.features.signals.view_popularity import ViewPopularitySignal

__all__ = ["BUILT_IN_SIGNALS", "Features", "Pairs", "Reason", "Reasons", "Signal"]

# Append a new version of a signal, and keep the old ones: stored releases need them.
# Add a new name to `BUILT_IN_SIGNAL_NAMES` in the settings too.
BUILT_IN_SIGNALS: ComponentRegistry[Signal] = {
    "demand": [PopularitySignal],
    "position": [DistanceSignal],
    "host": [HostSignal],
    "likeness": [AttributeSimilaritySignal],
    "text": [TextSimilaritySignal],
    "bookings": [BookingFitSignal, ImputedBookingFitSignal, UnknownPartyBookingFitSignal],
    "season": [SeasonSignal],
    "party": [PartySignal],
    "events": [EventSignal],
    "session": [SessionSignal],
    "interest": [ViewPopularitySignal],
    "coviews": [CoviewSignal],
    "elsewhere": [CrossMarketSignal],
    "covisits": [CovisitSignal, NormalisedCovisitSignal],
    "group_covisits": [GroupCovisitSignal],
    "terms": [TermSimilaritySignal],
    "trend": [PopularityTrendSignal],
    "arrivals": [FirstVisitPopularitySignal],
    "nearness": [ProximitySignal],
    "language": [LanguageSignal],
    "sentiment": [SentimentSignal],
}
