"""Parse a search phrase into weighted keywords, and score each listing against them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from revue_core.search.inverted_index import KeywordIndex, upcast_float16
from revue_core.search.tokenizer import (
    COMPOUND_HEAD_IDS,
    MIN_WORD_ID,
    MODIFIER,
    NEGATED,
    NO,
    NOT,
    PORTUGUESE_NO,
    TOKEN_PATTERN,
    get_token_id,
    pack_term,
    tokenise_text,
)

# Each keyword costs a pass over the listings, and real phrases are shorter than this.
MAX_QUERY_TOKENS = 32
# A match is weak unless it covers more than this fraction of the required keywords' weight.
MIN_MATCHED_FRACTION = 0.7

# For one term: the listings whose texts contain it, its BM25 score in each, and the amenities
# whose names contain it.
_Postings = tuple[np.ndarray, np.ndarray, np.ndarray]


def _parse_terms(expressions: str) -> list[int]:
    """Return one term per comma-separated expression: its bigram if any, else its unigram."""
    expression_terms = []
    for expression in expressions.split(", "):
        terms, positions = tokenise_text(expression).extract_terms()
        expression_terms.append(int(terms[positions == positions[0]][-1]))
    return expression_terms


# Nouns that describe every listing, so that "place with a hot tub" needs only the hot tub.
_LODGING_NOUN_IDS = {
    get_token_id(noun)
    for nouns in (
        "place spot stay home accommodation lodging property listing rental something anything",
        "lugar sitio alojamiento hospedaje endroit logement hébergement unterkunft posto alloggio",
        "alojamento acomodação verblijf жильё место",
    )
    for noun in nouns.split()
}
# Listings seldom mention stairs, so "no stairs" is expanded to the terms that imply them.
_STAIRS_IDS = {get_token_id("stairs"), get_token_id("steps")}
_TERMS_IMPLYING_STAIRS = _parse_terms(
    "stairs, staircase, upstairs, walkup, walk-up, top floor, upper floor, second floor, "
    "2nd floor, third floor, 3rd floor, fourth floor, 4th floor, attic, basement, mezzanine"
)
_TERMS_IMPLYING_NO_STAIRS = _parse_terms(
    "no stairs, no steps, ground floor, ground level, single level, single storey, single story"
)


@dataclass(frozen=True, eq=False)
class Keyword:
    """A unigram or bigram of a phrase, which a listing should have or, if negated, lack."""

    text: str
    """The keyword's substring of the phrase."""
    positions: range
    """The positions of its tokens in the phrase."""
    term: int
    is_modifier: bool
    """Whether it is a unigram that another word directly follows."""
    negation_terms: list[int]
    """Terms that imply the keyword's absence. The first is its negated form."""
    amenity_indices: np.ndarray
    """The indices of the amenities that are variants of the keyword."""
    is_negated: bool
    weight: float
    is_required: bool
    """False for one word of a collocation, and for a bigram that is not a collocation."""


class KeywordMatch(NamedTuple):
    """The matched and missing keywords of one listing, in descending order of weight."""

    matched: list[Keyword]
    missing: list[Keyword]
    """Required keywords only."""
    is_weak: bool


def expand_term(term: int) -> list[int]:
    """Return the indexed forms of `term`: itself and, if an untagged unigram, its modifier form."""
    return [term] if term >> 32 else [term, int(pack_term(MODIFIER, term))]


class KeywordQuery:
    """A search phrase, parsed against one index.

    Args:
        index: The keyword index of the listings.
        phrase: The search text. Keywords come from its first `MAX_QUERY_TOKENS` tokens.
        find_amenities: Returns the indices of the amenities that are variants of a name.
    """

    def __init__(
        self, index: KeywordIndex, phrase: str, find_amenities: Callable[[str], np.ndarray]
    ) -> None:
        self.index = index
        self._phrase = phrase
        self._find_amenities = find_amenities
        # Caching bound methods would put the query and its index in a reference cycle.
        self._get_postings = cache(partial(_get_postings, index))
        self._count_postings = cache(partial(_count_postings, index, self._get_postings))

        self._spans = list(islice(TOKEN_PATTERN.finditer(phrase), MAX_QUERY_TOKENS))
        truncated_phrase = phrase[: self._spans[-1].end()] if self._spans else ""
        self._tokens = tokenise_text(truncated_phrase, self._is_known_bigram)
        distinct_keywords = {
            (keyword.term, keyword.is_negated): keyword for keyword in self._parse_keywords()
        }
        self._scores_by_keyword = {
            keyword: self._score_keyword(keyword)
            for keyword in sorted(distinct_keywords.values(), key=lambda keyword: -keyword.weight)
        }

    @property
    def has_amenity_keyword(self) -> bool:
        return any(len(keyword.amenity_indices) for keyword in self._scores_by_keyword)

    def split_by_negation(self) -> tuple[str, str]:
        """Return the phrase without its negations, and the negated words.

        They are embedded separately, because "no stairs" embeds close to "stairs".
        """
        ids = self._tokens.ids
        is_negated = self._tokens.is_negated
        affirmed_text = self._phrase
        for position in np.flatnonzero(is_negated | (ids == NOT) | (ids == NO))[::-1]:
            start, end = self._spans[position].span()
            affirmed_text = affirmed_text[:start] + affirmed_text[end:]
        negated_text = " ".join(self._spans[position][0] for position in np.flatnonzero(is_negated))
        return affirmed_text, negated_text

    def score_listings(self) -> np.ndarray:
        """Return each listing's weighted mean keyword score, which is at most 1."""
        scores = np.zeros(len(self.index.texts), np.float32)
        total_weight = sum(keyword.weight for keyword in self._scores_by_keyword)
        for keyword, keyword_scores in self._scores_by_keyword.items():
            scores += keyword.weight / total_weight * keyword_scores
        return scores

    def match_listing(self, listing_index: int) -> KeywordMatch:
        """Return the matched keywords and the missing required keywords of `listing_index`."""
        scores = self._scores_by_keyword
        matched = [keyword for keyword in scores if scores[keyword][listing_index] > 0]
        required_keywords = [keyword for keyword in scores if keyword.is_required]
        missing = [keyword for keyword in required_keywords if keyword not in matched]

        # A match as a modifier scores below `mention_score`, and is insufficient by itself:
        # "Baby bath" and "Bed linens" do not match "baby bed".
        min_score = np.float32(self.index.weights.mention_score)
        confirmed_positions: set[int] = set()
        for keyword in matched:
            # "Quiet place" asks for a quiet anything.
            describes_lodging = self._tokens.ids[keyword.positions.stop] in _LODGING_NOUN_IDS
            if describes_lodging or scores[keyword][listing_index] >= min_score:
                confirmed_positions.update(keyword.positions)
        # It suffices before another query word: "garden flat" matches "flat with a garden".
        unigrams = [
            keyword for keyword in matched if len(keyword.positions) == 1 and not keyword.is_negated
        ]
        for unigram in unigrams:
            if unigram.positions[0] in confirmed_positions:
                continue
            bigrams = (int(pack_term(unigram.term, head.term)) for head in unigrams)
            if any(listing_index in self.index.texts.get_postings(term)[0] for term in bigrams):
                confirmed_positions.update(unigram.positions)

        confirmed_weight = sum(
            keyword.weight
            for keyword in required_keywords
            if keyword in matched and confirmed_positions.issuperset(keyword.positions)
        )
        required_weight = sum(keyword.weight for keyword in required_keywords)
        is_partial = confirmed_weight <= MIN_MATCHED_FRACTION * required_weight
        is_contradicted = any(scores[keyword][listing_index] < 0 for keyword in missing)
        return KeywordMatch(matched, missing, is_weak=is_contradicted or is_partial)

    def _score_keyword(self, keyword: Keyword) -> np.ndarray:
        """Return listing scores: positive if `keyword` is satisfied, negative if contradicted.

        Later assignments take precedence over earlier ones.
        """
        weights = self.index.weights
        listings_by_amenity = self.index.listings_by_amenity
        scores = np.zeros(len(self.index.texts), np.float32)
        listings_with_amenity = listings_by_amenity.concat_rows(keyword.amenity_indices)

        if keyword.is_negated:
            for term in keyword.negation_terms:
                scores[self._find_listings(term)] = 1
            is_stairs = keyword.term in _STAIRS_IDS
            for term in _TERMS_IMPLYING_STAIRS if is_stairs else [keyword.term]:
                scores[self._find_listings(term)] = weights.contradiction_score
            scores[listings_with_amenity] = weights.contradiction_score
            return scores

        scores[self._find_listings(keyword.negation_terms[0])] = weights.contradiction_score
        for term in reversed(expand_term(keyword.term)):
            is_head = term == keyword.term and not keyword.is_modifier
            factor = 1 if is_head else weights.modifier_factor
            listing_indices, bm25, amenity_indices = self._get_postings(term)
            bm25 = upcast_float16(bm25)
            bm25_scale = weights.bm25_weight / bm25.max(initial=1e-6)
            scores[listings_by_amenity.concat_rows(amenity_indices)] = (
                factor * weights.mention_score
            )
            scores[listing_indices] = factor * (weights.mention_score + bm25_scale * bm25)
        scores[listings_with_amenity] = 1
        return scores

    def _parse_keywords(self) -> Iterator[Keyword]:
        ids = self._tokens.ids.tolist()
        is_negated = self._tokens.is_negated.tolist()
        word_positions = [position for position in range(len(ids)) if ids[position] >= MIN_WORD_ID]
        bigram_starts = [
            start
            for start in word_positions
            if ids[start + 1] >= MIN_WORD_ID and is_negated[start] == is_negated[start + 1]
        ]
        compound_starts = {
            start for start in bigram_starts if is_negated[start] or self._is_compound(start)
        }

        has_specific_word = any(ids[index] not in _LODGING_NOUN_IDS for index in word_positions)
        for position in word_positions:
            is_in_compound = position in compound_starts or position - 1 in compound_starts
            if is_in_compound and is_negated[position]:
                continue  # "No hot tub" must not penalise "hot water".
            if ids[position] in _LODGING_NOUN_IDS and has_specific_word:
                continue
            yield self._build_keyword(range(position, position + 1), is_required=not is_in_compound)
        for start in bigram_starts:
            positions = range(start, start + 2)
            if start in compound_starts:
                yield self._build_keyword(positions, is_required=True)
            elif self._count_postings(int(pack_term(ids[start], ids[start + 1]))):
                bigram_weight = self.index.weights.bigram_weight
                yield self._build_keyword(positions, is_required=False, weight_factor=bigram_weight)

    def _build_keyword(
        self, positions: range, is_required: bool, weight_factor: float = 1
    ) -> Keyword:
        ids = self._tokens.ids[positions].tolist()
        is_unigram = len(ids) == 1
        text = self._get_text(positions)
        idf = sum(
            math.log(1 + len(self.index.texts) / (self._count_postings(token_id) + 1))
            for token_id in ids
        )
        negation_terms = [int(pack_term(NEGATED, ids[-1]))]
        if ids[-1] in _STAIRS_IDS:
            negation_terms += _TERMS_IMPLYING_NO_STAIRS
        return Keyword(
            text,
            positions,
            term=ids[0] if is_unigram else int(pack_term(*ids)),
            is_modifier=is_unigram and bool(self._tokens.ids[positions.stop] >= MIN_WORD_ID),
            negation_terms=negation_terms,
            amenity_indices=self._find_amenities(text),
            is_negated=bool(self._tokens.is_negated[positions[0]]),
            weight=weight_factor * idf,
            is_required=is_required,
        )

    def _get_text(self, positions: range) -> str:
        return self._phrase[self._spans[positions[0]].start() : self._spans[positions[-1]].end()]

    def _is_compound(self, start: int) -> bool:
        """Whether the bigram at `start` is unspaced script, an amenity name or a collocation."""
        left, right = self._spans[start : start + 2]
        return (
            (left.lastgroup == right.lastgroup == "letter" and left.end() == right.start())
            or len(self._find_amenities(self._get_text(range(start, start + 2)))) > 0
            or self._is_collocation(*self._tokens.ids[start : start + 2].tolist())
        )

    def _is_known_bigram(self, first_id: int, second_id: int) -> bool:
        """Whether any listing has the bigram. Portuguese "no" must form a collocation."""
        if first_id == PORTUGUESE_NO:
            return self._is_collocation(first_id, second_id)
        return self._count_postings(int(pack_term(first_id, second_id))) > 0

    def _is_collocation(self, first_id: int, second_id: int) -> bool:
        bigram_count = self._count_postings(int(pack_term(first_id, second_id)))
        rarer_word_count = min(self._count_postings(first_id), self._count_postings(second_id))
        min_count = self.index.weights.min_collocation_fraction * rarer_word_count
        return bigram_count > 0 and (bigram_count >= min_count or second_id in COMPOUND_HEAD_IDS)

    def _find_listings(self, term: int) -> np.ndarray:
        """Return the indices of the listings that contain `term`, with duplicates."""
        return np.concatenate(list(_iter_posting_lists(self.index, self._get_postings, term)))


def _get_postings(index: KeywordIndex, term: int) -> _Postings:
    listing_indices, bm25 = index.texts.get_postings(term)
    amenity_indices, _ = index.amenities.get_postings(term)
    return listing_indices, bm25, amenity_indices


def _iter_posting_lists(
    index: KeywordIndex, get_postings: Callable[[int], _Postings], term: int
) -> Iterator[np.ndarray]:
    """Yield listing indices for each form of `term`: from the texts, then from each amenity."""
    for listing_indices, _, amenity_indices in map(get_postings, expand_term(term)):
        yield listing_indices
        yield from map(index.listings_by_amenity.__getitem__, amenity_indices.tolist())


def _count_postings(
    index: KeywordIndex, get_postings: Callable[[int], _Postings], term: int
) -> int:
    return sum(map(len, _iter_posting_lists(index, get_postings, term)))
