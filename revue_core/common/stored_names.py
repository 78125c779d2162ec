"""Map the names in stored data to the Python classes and fields that they are loaded into.

Stored names never change. After renaming or moving a class or a field, update the Python side
here; until then, saving and loading raise. A new key needs a migration. The names of weights are in
`training/weight_names.py`.
"""

import pkgutil
from collections.abc import Iterable
from functools import cache

FORMAT_VERSION = 5


class StoredSchema:
    """The mapping between a class's fields and its stored keys.

    Args:
        class_path: `module:Class`.
        keys: The stored keys whose field has the same name, separated by spaces.
        fields: The field name of each other stored key.
    """

    def __init__(self, class_path: str, keys: str = "", /, **fields: str):
        self.class_path = class_path
        self.fields = {key: key for key in keys.split()} | fields


# By kind, which is the stored name of a class.
SCHEMAS = {
    "table": StoredSchema(
        "revue_core.data.readers.rejection:ParsedTable", "rows left_out non_stays"
    ),
    "calendar": StoredSchema(
        "revue_core.data.calendar:Calendar", "spans first_night last_night uncovered_ids"
    ),
    "history": StoredSchema("revue_core.data.history:History", "listings reviews non_stays"),
    "table_versions": StoredSchema(
        "revue_core.data.merging.table_versions:TableVersions",
        "listings reviews events calendar left_out",
    ),
    "cleaned_texts": StoredSchema(
        "revue_core.text.clean:CleaningResult", "rows", dropped_texts="drop_counts"
    ),
    "sentiment": StoredSchema(
        "revue_core.text.sentiment:SentimentResult",
        "rows",
        agreement="student_correlation",
        held_out="held_out_count",
    ),
    "text_encoder": StoredSchema("revue_core.text.text_encoder:TextEncoder", "graph tokenizer"),
    "listing_embeddings": StoredSchema(
        "revue_core.text.text_encoder:ListingEmbeddings",
        "listings vectors encoder",
        model="model_name",
    ),
    "ragged_array": StoredSchema(
        "revue_core.search.inverted_index:RaggedArray", "values", ends="end_offsets"
    ),
    "corpus": StoredSchema(
        "revue_core.search.inverted_index:InvertedIndex",
        "terms",
        utf8="documents_utf8",
        holders="postings",
        scores="bm25_scores",
    ),
    "search_weights": StoredSchema(
        "revue_core.search.inverted_index:SearchWeights",
        keywords="keyword_weight",
        unwanted="negation_weight",
        mention="mention_score",
        by_bm25="bm25_weight",
        modifier="modifier_factor",
        contradiction="contradiction_score",
        expression_share="min_collocation_fraction",
        loose_pair="bigram_weight",
        like_amenity="similar_amenity_boost",
        least_amenity_cosine="min_amenity_cosine",
        coarse_dimensions="projection_dimensions",
        shortlist="rescore_count",
    ),
    "keyword_index": StoredSchema(
        "revue_core.search.inverted_index:KeywordIndex",
        "texts amenities amenity_vectors weights",
        listings_with="listings_by_amenity",
    ),
    "constants": StoredSchema(
        "revue_core.features.constants:FeatureConstants",
        "prior_stays same_address_km event_kinds max_event_kinds sketch_dims has_sessions",
        history_stays="max_history_stays",
        history_elsewhere="max_history_cross_market_stays",
        history_events="max_history_events",
        recency_days="recency_scale_days",
        undated_age_days="undated_stay_gap_days",
        contented_stars="neutral_stars",
        disliked_stars="dislike_threshold_stars",
        neighbours="short_distance_neighbour_count",
        identical_places="max_duplicates_per_list",
        identical_km="duplicate_radius_km",
        identical_price_ratio="duplicate_price_ratio",
        extra_known_duplicates="extra_known_duplicates",
        duplicate_page_size="duplicate_page_size",
    ),
    "listing_features": StoredSchema(
        "revue_core.features.listing_features:ListingFeatures",
        "catalogue vocabularies sparse list_columns dense text search_vectors encoder settings "
        "constants encoding text_hashes",
        keywords="keyword_index",
    ),
    "feature_encoding": StoredSchema(
        "revue_core.features.feature_encoding:FeatureEncoding",
        "numeric_statistics text_means text_components text_columns",
    ),
    "encoding_basis": StoredSchema(
        "revue_core.retrieval.fixed_encodings:EncodingBasis",
        "centre scale_range_km host_ids top_codes group_names",
    ),
    "component": StoredSchema(
        "revue_core.features.components:ComponentSpec", "name version parameters"
    ),
    "prior": StoredSchema(
        "revue_core.training.prior:Prior",
        "whole_ranker",
        towers="tower_weights",
        ranker="ranker_weights",
        trips="example_count",
        newest_day="training_end_date",
    ),
    "prior_ranker": StoredSchema(
        "revue_core.training.prior:PriorRanker",
        "linear_weights feature_means layers example_count",
    ),
    "towers": StoredSchema(
        "revue_core.retrieval.retrieval_artefacts:Towers",
        "weights vocabularies losses backend settings encoding_basis",
        city_digest="dataset_digest",
        plain_weights="linear_weights",
        trips="example_count",
        newest_day="training_end_date",
    ),
    "listing_index": StoredSchema(
        "revue_core.retrieval.retrieval_artefacts:ListingIndex",
        "vectors hnsw ef_search settings towers_digest sources",
        recall="recall_by_ef_search",
        unlinked="exact_search_indices",
    ),
    "query_context": StoredSchema(
        "revue_core.features.query_context:QueryContext", "check_in_days party_sizes moments"
    ),
    "triplets": StoredSchema(
        "revue_core.ranking.ranking_artefacts:Triplets",
        "affinities log_weights settings towers_digest context",
        guests="guest_indices",
        days="as_of_days",
        listings="listing_indices",
        distinct_stays="distinct_stay_count",
        unreviewed_share="cold_start_fraction",
    ),
    "ranker_dataset": StoredSchema(
        "revue_core.ranking.ranking_artefacts:RankerDataset",
        "triplets pair_features feature_names settings signals",
        start_weights="initial_weights",
    ),
    "propensities": StoredSchema(
        "revue_core.ranking.propensity_model:PropensityModel",
        "horizon_days",
        returning="return_weights",
        watched_days="observed_days",
        repeating="repeat_weights",
    ),
    "ranker": StoredSchema(
        "revue_core.ranking.ranking_artefacts:Ranker",
        "weights vocabularies feature_names losses settings pair_settings triplet_settings "
        "towers_digest signals transferred_example_count",
        habits="propensity_model",
        plain_weights="linear_weights",
        trips="example_count",
        prior_trips="prior_example_count",
        unreviewed_bonus="cold_start_boost",
        newest_day="training_end_date",
    ),
    "other_markets": StoredSchema(
        "revue_core.model.other_markets:OtherMarkets", "stays priors backtest_priors"
    ),
    "ranking_rules": StoredSchema(
        "revue_core.model.ranking_rules:RankingRules",
        "log_factors descriptions value_column exclude_cancelled warnings",
    ),
    "model": StoredSchema(
        "revue_core.model.model:Model",
        "features stays towers index ranker events calendar non_stays rules event_columns "
        "experiment variant_models",
        elsewhere="cross_market_stays",
    ),
    "manifest": StoredSchema(
        "revue_core.releases.manifest:Manifest",
        "format_version name created replaces revue_version synthetic backend newest_review "
        "checksums source changed_settings revision quality_reference refresh_of data_version "
        "newest_trained_review",
        listings="listing_count",
        stays="stay_count",
        figures="metrics",
        forced_past="overridden_checks",
        verdict="backtest_summary",
    ),
    "estimate": StoredSchema("revue_core.evaluation.result:Estimate", "value low high"),
    "exposure": StoredSchema(
        "revue_core.evaluation.result:Exposure",
        "coverage gini",
        never_reviewed="cold_start_fraction",
        places_taken="lorenz_curve",
    ),
    "scores": StoredSchema(
        "revue_core.evaluation.result:MethodScores", "metrics recall_curve exposure behind_revue"
    ),
    "slice": StoredSchema(
        "revue_core.evaluation.result:Slice",
        "value",
        trait="dimension",
        trips="test_case_count",
        headline="ndcg_by_method",
    ),
    "rule_effect": StoredSchema(
        "revue_core.evaluation.result:RuleEffect",
        "name description ndcg_change value_column value_change exposure",
    ),
    "query_kind_scores": StoredSchema(
        "revue_core.evaluation.result:QueryKindScores",
        "kind test_case_count ndcg baseline_ndcg difference",
    ),
    "evaluation": StoredSchema(
        "revue_core.evaluation.result:Evaluation",
        "settings cutoff trips methods slices prior rule_effects query_kinds",
        listings="listing_count",
        training_stays="training_stay_count",
        held_out_trips="held_out_count",
        repeats="repeat_guest_count",
    ),
    "track_record": StoredSchema(
        "revue_core.evaluation.track_record:TrackRecord",
        "release strongest_baseline",
        since="start_date",
        until="end_date",
        trips="test_case_count",
        out_of_reach="out_of_catalogue_count",
        headline="ndcg_by_method",
        lead="baseline_difference",
        backtested="backtest_ndcg",
    ),
    "frame": StoredSchema("revue_core.lake.asset_store:_StoredFrame", "rows"),
    "provenance": StoredSchema(
        "revue_core.lake.asset_store:Provenance",
        "code settings inputs",
        origin="lineage_hash",
        watched="external_inputs",
    ),
    "record": StoredSchema(
        "revue_core.lake.asset_store:AssetRecord",
        "format_version version kind provenance metadata checks checksums",
        rendered="serialized_metadata",
    ),
    "market_priors": StoredSchema(
        "revue_core.lake.lake_markets:_MarketPriors", "released backtested"
    ),
    "published_release": StoredSchema("revue_assets.io_manager:PublishedRelease", "name"),
    "export": StoredSchema("revue_assets.io_manager:ExportReference", "release settings"),
    # The parameters of built-in signals and candidate sources.
    "arrivals_signal": StoredSchema(
        "revue_core.features.signals.first_visit_popularity:FirstVisitPopularitySignal",
        "trip_gap_days prior_stays",
    ),
    "bookings_signal": StoredSchema(
        "revue_core.features.signals.booking_fit:BookingFitSignal", "max_log_ratio"
    ),
    "bookings_signal_2": StoredSchema(
        "revue_core.features.signals.booking_fit:ImputedBookingFitSignal", "max_log_ratio"
    ),
    "bookings_signal_3": StoredSchema(
        "revue_core.features.signals.booking_fit:UnknownPartyBookingFitSignal", "max_log_ratio"
    ),
    "covisits_signal": StoredSchema(
        "revue_core.features.signals.covisit_counts:CovisitSignal", "window_stays"
    ),
    "covisits_signal_2": StoredSchema(
        "revue_core.features.signals.normalised_covisits:NormalisedCovisitSignal",
        "window_stays prior_stays",
    ),
    "events_signal": StoredSchema(
        "revue_core.features.signals.event_affinity:EventSignal",
        "half_lives_days",
        doubt="smoothing",
        usual_gap="typical_gap",
    ),
    "group_covisits_signal": StoredSchema(
        "revue_core.features.signals.group_covisits:GroupCovisitSignal",
        "window_stays cell_km prior_covisits",
    ),
    "terms_signal": StoredSchema(
        "revue_core.features.signals.term_similarity:TermSimilaritySignal", "max_name_words"
    ),
    "trend_signal": StoredSchema(
        "revue_core.features.signals.popularity_trend:PopularityTrendSignal",
        "cell_km prior_stays trip_gap_days review_lag_days",
    ),
    "session_signal": StoredSchema(
        "revue_core.features.signals.session_recency:SessionSignal",
        "rank_decay half_lives_minutes floor",
    ),
    "interest_signal": StoredSchema(
        "revue_core.features.signals.view_popularity:ViewPopularitySignal",
        "half_lives_days prior_views prior_category_counts",
    ),
    "coviews_signal": StoredSchema(
        "revue_core.features.signals.coview_counts:CoviewSignal",
        "window_views max_events rank_decay half_life_days prior_coviews",
    ),
    "host_signal": StoredSchema("revue_core.features.signals.host:HostSignal", "building_km"),
    "language_signal": StoredSchema(
        "revue_core.features.signals.language:LanguageSignal", "prior_reviews"
    ),
    "nearness_signal": StoredSchema(
        "revue_core.features.signals.proximity:ProximitySignal",
        "scales_km fresh_half_life_days floor",
    ),
    "position_signal": StoredSchema(
        "revue_core.features.signals.distance:DistanceSignal", "jitter_km"
    ),
    "sentiment_signal": StoredSchema(
        "revue_core.features.signals.listing_popularity:SentimentSignal", "prior_stays"
    ),
    "covisited_source": StoredSchema(
        "revue_core.retrieval.sources.covisitation_source:CovisitationSource",
        "share window_stays min_guests prior_stays",
        neighbours="max_neighbours",
        fame_power="popularity_exponent",
    ),
    "viewed_source": StoredSchema(
        "revue_core.retrieval.sources.activity_sources:ViewedListingsSource", "share"
    ),
    "viewed_source_2": StoredSchema(
        "revue_core.retrieval.sources.session_sources:LatestViewsSource", "share"
    ),
    "browsed_source": StoredSchema(
        "revue_core.retrieval.sources.session_sources:BrowsedAreasSource",
        "share max_per_area stay_weight half_life_days",
    ),
    "elsewhere_source": StoredSchema(
        "revue_core.retrieval.sources.activity_sources:CrossMarketSource",
        "share",
        count="max_candidates",
    ),
    # Settings are stored under the names that users write, so they list no keys. A group has a
    # kind only so that a migration can name it.
    "settings": StoredSchema("revue_core.settings:Settings"),
    "reading_settings": StoredSchema("revue_core.data.settings:ReadingSettings"),
    "sentiment_settings": StoredSchema("revue_core.text.settings:SentimentSettings"),
    "tower_settings": StoredSchema("revue_core.retrieval.settings:TowerSettings"),
    "index_settings": StoredSchema("revue_core.retrieval.settings:IndexSettings"),
    "ranker_settings": StoredSchema("revue_core.ranking.settings:RankerSettings"),
    "gate_settings": StoredSchema("revue_core.evaluation.settings:GateSettings"),
    "export_settings": StoredSchema("revue_core.serving.settings:ExportSettings"),
    "release_settings": StoredSchema("revue_core.releases.settings:ReleaseSettings"),
}

_KINDS = {schema.class_path: kind for kind, schema in SCHEMAS.items()}


def get_kind(cls: type) -> str | None:
    """The stored name of `cls`, or None if it has no schema."""
    return _KINDS.get(f"{cls.__module__}:{cls.__qualname__}")


@cache
def resolve_kind(kind: str) -> type:
    """The class that is stored as `kind`."""
    return pkgutil.resolve_name(SCHEMAS[kind].class_path)


def map_keys_to_fields(cls: type, field_names: Iterable[str]) -> dict[str, str]:
    """By stored key, each of the `field_names` of `cls`, in their order."""
    kind, field_names = get_kind(cls), list(field_names)
    if kind is None or not SCHEMAS[kind].fields:
        # A user's subclass stores its inherited fields under its base's keys.
        base_schemas = [SCHEMAS[base] for base in map(get_kind, cls.__mro__) if base]
        keys = {name: key for schema in base_schemas for key, name in schema.fields.items()}
        return {keys.get(name, name): name for name in field_names}
    keys = {name: key for key, name in SCHEMAS[kind].fields.items()}
    if mismatched := sorted(keys.keys() ^ set(field_names)):
        raise TypeError(f"SCHEMAS[{kind!r}] and {cls.__name__} differ in the fields {mismatched}.")
    return {keys[name]: name for name in field_names}
