"""The constants that all features share. A release stores the values that it was trained with."""

from revue_core.common.settings_group import SettingsGroup


class FeatureConstants(SettingsGroup):
    """New models use the defaults, so changing one does not affect a stored release."""

    max_history_stays: int = 30
    """The maximum number of stays in a history. The latest are kept."""
    max_history_cross_market_stays: int = 10
    """The maximum number of cross-market stays in a history."""
    max_history_events: int = 20
    """The maximum number of events of each kind in a history."""
    has_sessions: bool = True
    """Whether recent activity makes a query in-session. If not, every query is nightly."""
    recency_scale_days: float = 30
    """A stay's weight in a history is `1 / sqrt(1 + age_days / recency_scale_days)`."""
    undated_stay_gap_days: int = 180
    """The imputed interval between stays that a query specifies without dates."""
    neutral_stars: float = 4.5
    """The value that stars are centred on, and that is imputed for a stay without stars."""
    dislike_threshold_stars: float = 3.5
    """The star rating below which a stay is disliked."""
    prior_stays: float = 0.1
    """The pseudo-count of stays per listing, which keeps log popularity finite."""
    short_distance_neighbour_count: int = 10
    """The typical number of other listings within `short_distance_km` of a listing."""
    same_address_km: float = 0.02
    """Shorter distances are ignored when estimating a market's distance scale."""
    event_kinds: tuple[str, ...] = ("view",)
    """Event kinds that a model has weights for even if its source has no such event."""
    max_event_kinds: int = 12
    """Each kind adds several ranker features, and a free-text column has thousands of kinds."""
    max_duplicates_per_list: int = 2
    """The limit on near-duplicates (identical rooms of one building) per list; 0 disables it."""
    extra_known_duplicates: int = 2
    """The additional near-duplicates that are allowed of a host whom the guest knows."""
    duplicate_page_size: int = 10
    """In a guest's list, the limit applies per this many ranks; 0 applies it to the whole list."""
    duplicate_radius_km: float = 0.3
    """The maximum distance between near-duplicates. Airbnb jitters coordinates by up to 150 m."""
    duplicate_price_ratio: float = 1.25
    """The maximum ratio between the prices of near-duplicates."""
    sketch_dims: int = 64
    """Width of the sketches that prefilter similar listings in a large market; 0 disables them."""
