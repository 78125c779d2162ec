"""The query API, shared by Python callers, the command line, the export and the HTTP server."""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import date
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError, RevueError
from revue_core.data import columns as c
from revue_core.data.ids import UNKNOWN_INDEX, Id, Ids
from revue_core.features.reason_selection import MAX_REASONS
from revue_core.model.model import Model
from revue_core.releases.loading import open_release
from revue_core.releases.market_directories import get_market_directory
from revue_core.serving.activity_parsing import Activity
from revue_core.serving.audience import AudienceRanker
from revue_core.serving.exclusions import describe_exclusion, select_excluded_pairs
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.lookups import ModelLookups
from revue_core.serving.notices import (
    NoticeCallback,
    build_unknown_guest_notice,
    build_unknown_listings_notice,
    emit_notices,
    ignore_notice,
)
from revue_core.serving.pagination import PageBuilder, validate_page_bounds
from revue_core.serving.rank_explanation import RankExplainer, RankExplanation
from revue_core.serving.reranking import (
    build_personalised_search_generator,
    deduplicate_listings,
    rerank_candidates,
)
from revue_core.serving.result_explanations import explain_recommendations, explain_similar_listings
from revue_core.serving.similar_listings import SimilarListingSearch
from revue_core.serving.text_search import TextSearch
from revue_core.serving.trips import parse_trip


class Recommender(ModelLookups):
    """Runs queries on one model, and returns Polars frames in rank order. It is thread-safe.

    An invalid argument to a query raises `QueryError`.

    Args:
        model: A fitted model.
        release: The name of the model's release, or None if it was never published.
    """

    def __init__(self, model: Model, release: str | None = None):
        super().__init__(model)
        self.release = release
        self._text_search = TextSearch(model.features)
        self._audience_ranker = AudienceRanker(self.scorer, select_excluded_pairs(model))
        self._similar_listing_search = SimilarListingSearch(model)

    def __repr__(self) -> str:
        return (
            f"Recommender(release={self.release!r}, listing_count={self._dataset.listing_count}, "
            f"stay_count={len(self._dataset.stays)})"
        )

    @classmethod
    def open(
        cls, path: str | Path, market: str | None = None, trust: Iterable[str] = ()
    ) -> Recommender:
        """Load a published model.

        Args:
            path: A lake, whose live release is loaded, or the directory of one release.
            market: The market's name, in a lake that has several.
            trust: The user-defined classes that the release may load, each as `module:Class`.
        """
        trusted_classes = (trust,) if isinstance(trust, str) else tuple(trust)
        model, manifest = open_release(get_market_directory(path, market), trusted_classes)
        return cls(model, manifest.name)

    @property
    def popular(self) -> Recommender:
        """The same model, ranking by popularity alone, under all filters, rules and exclusions."""
        recommender = copy(self)
        recommender.guest_loader = replace(self.guest_loader, is_personalised=False)
        return recommender

    def recommend(
        self,
        guests: Ids,
        k: int = 10,
        where: Filter | None = None,
        *,
        offset: int = 0,
        activity: Activity | None = None,
        explain: bool = False,
        rerank: bool = True,
        notify: NoticeCallback | None = None,
    ) -> pl.DataFrame:
        """Recommend to each guest the top `k` listings at which they have not stayed.

        Args:
            guests: One or more guest ids. A cold-start guest gets the most popular listings.
            k: The number of results per guest.
            where: Conditions that every result satisfies.
            offset: The number of top results to skip, for pagination.
            activity: Stays and events to add to the histories for this query only: a frame or
                dicts with `listing_id`, `kind`, a `date` or `timestamp`, and, unless the query is
                about one guest, `guest_id`. A recent event makes the query in-session.
            explain: Whether to add `reasons`, `reason_codes` and the columns of `describe`.
            rerank: Whether to apply the ranker. If False, retrieval scores are used.
            notify: Called with each `Notice`, such as why a result is empty. Without it, notices
                are logged as warnings.

        Returns:
            The columns `guest_id`, `rank`, `listing_id`, `score` and `source`, which is
            "personal", or "popular" for a cold-start guest.
        """
        page = PageBuilder(self.scorer, self.catalogue, k, offset, where, notify)
        guest_ids, guest_batch = self.guest_loader.load_guests(guests, where, activity, notify)
        results = page.recommend(guest_ids, guest_batch, explain, rerank)
        return page.emit_notice_if_empty(results) if len(guest_ids) else results

    def recommend_for_stays(
        self,
        listings: Ids,
        k: int = 10,
        where: Filter | None = None,
        *,
        offset: int = 0,
        explain: bool = False,
        notify: NoticeCallback | None = None,
    ) -> pl.DataFrame:
        """Recommend the top `k` other listings to an anonymous guest who stayed at `listings`.

        Args:
            listings: Listing ids, oldest stay first. Unknown ids are skipped, and if none is left,
                the results are the most popular listings.
            k: The number of results.
            where: Conditions that every result satisfies.
            offset: The number of top results to skip, for pagination.
            explain: Whether to add `reasons`, `reason_codes` and the columns of `describe`.
            notify: Called with each `Notice`. Without it, notices are logged as warnings.

        Returns:
            The columns of `recommend`, with a null `guest_id`.
        """
        page = PageBuilder(self.scorer, self.catalogue, k, offset, where, notify)
        listing_ids, _ = deduplicate_listings(self.catalogue.ids, listings, None)
        listing_indices = self._look_up_listings(listing_ids, notify, "skipped")
        known_indices = listing_indices[listing_indices != UNKNOWN_INDEX]
        guest_batch = self.guest_loader.load_stays(known_indices, where)
        null_guest_id = pl.Series(c.GUEST_ID, [None], self._dataset.guest_ids.ids.dtype)
        return page.emit_notice_if_empty(page.recommend(null_guest_id, guest_batch, explain))

    def similar(
        self,
        listing: Id,
        k: int = 10,
        where: Filter | None = None,
        *,
        offset: int = 0,
        explain: bool = False,
        notify: NoticeCallback | None = None,
    ) -> pl.DataFrame:
        """Find the `k` listings that are most similar to one listing.

        Args:
            listing: The id of a listing in this release.
            k: The number of results.
            where: Conditions that every result satisfies.
            offset: The number of top results to skip, for pagination.
            explain: Whether to add `reasons`, `reason_codes` and the columns of `describe`.
            notify: Called with each `Notice`. Without it, notices are logged as warnings.

        Returns:
            The columns `rank`, `listing_id` and `score`, which is the mean of the cosine
            similarities of the listing tower's embeddings and of the text embeddings.
        """
        page = PageBuilder(self.scorer, self.catalogue, k, offset, where, notify)
        query_index = self.catalogue.get_index(listing)
        if not self._dataset.has_coordinates[query_index]:
            raise QueryError(f"This release has only the id of the listing {listing}, no details.")
        generator = self._similar_listing_search.build_candidate_generator(
            query_index, page.resolved_filter.allowed.indices
        )
        lists = page.rank_candidates(generator)
        explanations = None
        if explain:
            result_indices = lists.indices[lists.filled_mask]
            explanations = explain_similar_listings(self._dataset, query_index, result_indices)
        return page.emit_notice_if_empty(page.build_frame(lists, explanations))

    def search(
        self,
        text: str,
        k: int = 10,
        where: Filter | None = None,
        *,
        offset: int = 0,
        guest: Id | None = None,
        activity: Activity | None = None,
        explain: bool = False,
        notify: NoticeCallback | None = None,
    ) -> pl.DataFrame:
        """Find the `k` listings whose texts best match a free-text query.

        Args:
            text: The query. It must contain a word.
            k: The number of results.
            where: Conditions that every result satisfies.
            offset: The number of top results to skip, for pagination.
            guest: A guest id. For a known guest, the ranker reorders the best matches, and the
                listings of their past stays are excluded.
            activity: Stays and events to add to the history of `guest`, as in `recommend`.
            explain: Whether to add `reasons`, `reason_codes` and the columns of `describe`.
            notify: Called with each `Notice`. Without it, notices are logged as warnings.

        Returns:
            The columns `rank`, `listing_id` and `score`.
        """
        page = PageBuilder(self.scorer, self.catalogue, k, offset, where, notify)
        allowed = page.resolved_filter.allowed
        matches = self._text_search.score_listings(text, allowed.indices)
        emit_notices(notify, *matches.notices)
        scores = self.scorer.trip_scorer.adjust_search_scores(matches.scores, where)
        guest_batch = None
        if guest is not None:
            _, guest_batch = self._look_up_guest(guest, where, activity, notify)
        elif activity is not None:
            raise QueryError("The argument activity requires the argument guest.")

        if guest_batch is None:
            lists = page.rank_by_scores(scores)
        else:
            generator = build_personalised_search_generator(
                self.scorer, guest_batch, scores, page.resolved_filter
            )
            lists = page.rank_candidates(generator)
        if not explain:
            return page.emit_notice_if_empty(page.build_frame(lists))

        match_reasons = matches.explain_listings(lists.indices[lists.filled_mask])
        explanations = [[reason] for reason in match_reasons]
        if guest_batch is not None and guest_batch.histories.is_warm[0]:
            guest_reason_lists = explain_recommendations(self.scorer, guest_batch, lists, allowed)
            for reasons, guest_reasons in zip(explanations, guest_reason_lists, strict=True):
                reasons.extend(guest_reasons[: MAX_REASONS - 1])
        return page.emit_notice_if_empty(page.build_frame(lists, explanations))

    def rerank(
        self,
        guest: Id,
        listings: Ids,
        *,
        scores: Iterable[float] | None = None,
        blend: float = 0.5,
        check_in: date | None = None,
        party_size: int | None = None,
        activity: Activity | None = None,
        explain: bool = False,
        notify: NoticeCallback | None = None,
    ) -> pl.DataFrame:
        """Sort the caller's candidate listings for one guest. No filter is applied.

        Args:
            guest: A guest id. For a cold-start guest, the model's score is popularity.
            listings: The candidates' ids. Each distinct id is returned once.
            scores: The caller's score for each of `listings`. Without them, unknown and unlisted
                listings come last, with a null score.
            blend: The weight of `scores` against the model's, from 0 to 1. Both are standardised.
            check_in: The first night of the stay to rank for. It needs no calendar.
            party_size: The number of people to rank for.
            activity: Stays and events to add to the history of `guest`, as in `recommend`.
            explain: Whether to add `reasons`, `reason_codes` and the columns of `describe`.
            notify: Called with each `Notice`. Without it, notices are logged as warnings.

        Returns:
            The columns of `recommend`. A listing that is excluded for the guest, such as one that
            declined them, comes last, with a null score.
        """
        if not (isinstance(blend, Real) and 0 <= float(blend) <= 1):
            raise QueryError(f"blend must be a number from 0 to 1, not {blend!r}.")
        guest_id, guest_batch = self._look_up_guest(guest, None, activity, notify)
        listing_ids, external_scores = deduplicate_listings(self.catalogue.ids, listings, scores)
        listing_indices = self._look_up_listings(listing_ids, notify, "kept, but not scored")
        return rerank_candidates(
            self.scorer,
            self.catalogue,
            guest_id,
            guest_batch.with_trip(parse_trip(check_in, party_size)),
            listing_ids,
            listing_indices,
            external_scores,
            external_weight=blend,
            explain=explain,
        )

    def explain_rank(
        self,
        guest: Id,
        listing: Id,
        where: Filter | None = None,
        *,
        k: int = 10,
        activity: Activity | None = None,
        notify: NoticeCallback | None = None,
    ) -> RankExplanation:
        """Explain why a listing has its rank in what `recommend` returns to a guest, or has none.

        Args:
            guest: A guest id.
            listing: The id of a listing in this release.
            where: The filter of the query to explain.
            k: The length of the list that the guest sees.
            activity: Stays and events to add to the history of `guest`, as in `recommend`.
            notify: Called with each `Notice`. Without it, notices are logged as warnings.
        """
        if not isinstance(k, Integral) or k < 1:
            raise QueryError(f"k must be a positive integer, not {k!r}.")
        emit_notices(notify, *self.catalogue.resolve_filter(where).notices)
        listing_index = self.catalogue.get_index(listing)
        guest_id, guest_batch = self._look_up_guest(guest, where, activity, notify)
        exclusion_causes = describe_exclusion(
            self.model, guest_id[0], self.catalogue.ids.ids[int(listing_index)]
        )
        explainer = RankExplainer(
            self.scorer, self.catalogue, self.model.rules, guest_batch, listing_index
        )
        return explainer.explain(where or Filter(), int(k), exclusion_causes)

    def audience(
        self, listing: Id, k: int = 500, *, offset: int = 0, include_stayed: bool = False
    ) -> pl.DataFrame:
        """Find the `k` guests who are most likely to book one listing next.

        Args:
            listing: The id of a listing that is listed in this release.
            k: The number of guests.
            offset: The number of top guests to skip, for pagination.
            include_stayed: Whether to include guests who have stayed at `listing`.

        Returns:
            The columns `rank`, `guest_id`, `score` and `return_chance`. Within the release's
            horizon, `score` is the probability that the guest's next stay is at `listing`, and
            `return_chance` the probability of any stay.
        """
        validate_page_bounds(k, offset)
        listing_index = self.catalogue.get_index(listing)
        if not self._dataset.is_listed[listing_index]:
            raise QueryError(f"The listing {listing} is no longer listed, so it has no audience.")
        lists = self._audience_ranker.rank_guests(listing_index, offset + k, include_stayed)
        lists = lists.slice_ranks(offset, offset + k)
        guest_indices = lists.indices[lists.filled_mask]
        return pl.DataFrame(
            {
                "rank": np.arange(len(guest_indices)) + offset + 1,
                c.GUEST_ID: self._dataset.guest_ids.get_ids(guest_indices),
                "score": np.exp(lists.scores[lists.filled_mask]),
                "return_chance": self._audience_ranker.return_probabilities[guest_indices],
            }
        )

    def warm_up(self) -> None:
        """Run sample queries, to check the model and to build its lazy indexes and caches."""
        listing_id = self.catalogue.ids.ids[int(self._dataset.is_listed.argmax())]
        guest_ids = self.guests().head(1)
        self.recommend(
            guest_ids, where=Filter(include_stayed=True), explain=True, notify=ignore_notice
        )
        if len(self._dataset.event_records):
            activity = [{c.LISTING_ID: listing_id, c.KIND: self._dataset.event_kinds[0]}]
            self.recommend(guest_ids, activity=activity, explain=True, notify=ignore_notice)
        self.similar(listing_id, where=Filter(amenities="wifi"), explain=True, notify=ignore_notice)
        with suppress(RevueError):  # A market without any text cannot be searched.
            self.search("a place to stay", explain=True, notify=ignore_notice)

    def _look_up_guest(
        self,
        guest: Id,
        where: Filter | None,
        activity: Activity | None,
        notify: NoticeCallback | None,
    ) -> tuple[pl.Series, GuestBatch]:
        """Look up one guest, with a notice if they are a cold-start guest."""
        guest_id, guest_batch = self.guest_loader.load_guests([guest], where, activity, notify)
        if self.guest_loader.is_personalised and not guest_batch.histories.is_warm[0]:
            emit_notices(notify, build_unknown_guest_notice())
        return guest_id, guest_batch

    def _look_up_listings(
        self, listing_ids: pl.Series, notify: NoticeCallback | None, outcome: str
    ) -> np.ndarray:
        """Return the indices of `listing_ids`, with a notice of the `outcome` for unknown ones."""
        listing_indices = self.catalogue.ids.get_indices(listing_ids)
        is_unknown = listing_indices == UNKNOWN_INDEX
        if is_unknown.any():
            unknown_ids = listing_ids.filter(is_unknown).to_list()
            emit_notices(notify, build_unknown_listings_notice(unknown_ids, outcome))
        return listing_indices
