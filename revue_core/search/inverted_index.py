"""The inverted index of listings' full texts and amenities, as arrays that a release stores."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from revue_core.data.columns import AMENITIES
from revue_core.search.tokenizer import tokenise_in_batches
from revue_core.text.normalisation import strip_markup
from revue_core.text.text_encoder import TextEncoder

BM25_K1 = 1.5
BM25_B = 0.75
MAX_EMBEDDED_AMENITIES = 200
_LINE_BREAK_TAG = r"(?i)<(?:br|/p|/li|/div)\b[^<>]*>"
_FLOAT16_LOOKUP_TABLE = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def upcast_float16(values: np.ndarray) -> np.ndarray:
    """Convert float16 `values` to float32 by table lookup, in under half the time of `astype`."""
    return _FLOAT16_LOOKUP_TABLE.take(values.view(np.uint16))


@dataclass(frozen=True)
class RaggedArray:
    """Rows of different lengths, concatenated in one array."""

    values: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    end_offsets: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def __repr__(self) -> str:
        return f"RaggedArray(rows={len(self.end_offsets)}, values={len(self.values)})"

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.get_slice(row)]

    def get_slice(self, row: int) -> slice:
        """Return the slice of `values` that contains `row`."""
        return slice(self.end_offsets[row - 1] if row else 0, self.end_offsets[row])

    def concat_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self.values[:0], *map(self.__getitem__, rows.tolist())])


@dataclass(frozen=True)
class InvertedIndex:
    """Documents, and for each term the documents that contain it, with their BM25 scores."""

    documents_utf8: RaggedArray = field(default_factory=RaggedArray)
    terms: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """Sorted, for binary search."""
    postings: RaggedArray = field(default_factory=RaggedArray)
    """For each term, the indices of the documents that contain it."""
    bm25_scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float16))
    """Aligned with `postings.values`."""

    def __repr__(self) -> str:
        return f"InvertedIndex(documents={len(self)}, terms={len(self.terms)})"

    def __len__(self) -> int:
        return len(self.documents_utf8.end_offsets)

    def get_document(self, document_index: int) -> str:
        return self.documents_utf8[document_index].tobytes().decode()

    def get_postings(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the documents that contain `term`, and its BM25 score in each."""
        term_index = int(self.terms.searchsorted(np.uint64(term)))
        is_indexed = term_index < len(self.terms) and self.terms[term_index] == term
        span = self.postings.get_slice(term_index) if is_indexed else slice(0)
        return self.postings.values[span], self.bm25_scores[span]


@dataclass(frozen=True)
class SearchWeights:
    """The parameters of search scoring. A release stores them, so its results stay the same."""

    keyword_weight: float = 0.5
    """Added to the cosine between phrase and listing when every keyword matches."""
    negation_weight: float = 0.3
    """The weight of the penalty for the cosine with the phrase's negated words."""
    mention_score: float = 0.6
    """A keyword's score in a listing that mentions it. An exact amenity match scores 1."""
    bm25_weight: float = 0.3
    """Added to `mention_score` in proportion to BM25, in full for the highest-scoring text."""
    modifier_factor: float = 0.6
    """Multiplies the score of a mention as a modifier, such as "bike" in "bike trail"."""
    contradiction_score: float = -0.6
    """A keyword's score in a listing that negates it, or that has a negated keyword."""
    min_collocation_fraction: float = 0.1
    """A bigram is a collocation if it occurs in this fraction of its rarer word's postings."""
    bigram_weight: float = 0.5
    """The weight of a bigram that is not a collocation, relative to that of its words."""
    similar_amenity_boost: float = 0.3
    """Added for the amenity most similar to the phrase, if the phrase names no amenity."""
    min_amenity_cosine: float = 0.6
    """The minimum cosine between phrase and amenity for `similar_amenity_boost`."""
    projection_dimensions: int = 64
    """In a large catalogue, cosines are estimated from this many principal axes."""
    rescore_count: int = 500
    """The number of top listings whose estimated cosines are replaced by exact ones."""


@dataclass(frozen=True)
class KeywordIndex:
    """The inverted indexes, amenity embeddings and weights of keyword search."""

    texts: InvertedIndex = field(default_factory=InvertedIndex)
    """One document per listing."""
    amenities: InvertedIndex = field(default_factory=InvertedIndex)
    """One document per distinct amenity name, most frequent first."""
    listings_by_amenity: RaggedArray = field(default_factory=RaggedArray)
    """For each amenity, the indices of the listings that have it."""
    amenity_vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """The embeddings of the first `MAX_EMBEDDED_AMENITIES` amenities."""
    weights: SearchWeights = field(default_factory=SearchWeights)

    def __repr__(self) -> str:
        return (
            f"KeywordIndex(listings={len(self.texts)}, terms={len(self.texts.terms)}, "
            f"amenities={len(self.amenities)})"
        )


def build_keyword_index(
    listings: pl.DataFrame, text_columns: list[str], encoder: TextEncoder
) -> KeywordIndex:
    """Index the texts and the amenities of listings.

    Args:
        listings: One row per listing, with `amenities`. Row numbers become listing indices.
        text_columns: The raw text columns, which are joined into one document per listing.
        encoder: The encoder for the amenity names. An empty one produces no vectors.
    """
    column_texts = [pl.lit(""), *(pl.col(name).cast(pl.String) for name in text_columns)]
    full_text = pl.concat_str(column_texts, separator="\n", ignore_nulls=True)
    raw_texts = listings.with_columns(text=full_text.str.replace_all(_LINE_BREAK_TAG, "\n"))["text"]
    text_index = _build_inverted_index([strip_markup(text).strip() for text in raw_texts])

    amenities = (
        listings.select(AMENITIES, listing_index=pl.int_range(pl.len(), dtype=pl.Int32))
        .explode(AMENITIES, empty_as_null=False)
        .drop_nulls()
        .group_by(AMENITIES)
        .agg(listing_indices=pl.col("listing_index").unique().sort())
        .sort(pl.col("listing_indices").list.len(), AMENITIES, descending=[True, False])
    )
    amenity_names = amenities[AMENITIES].to_list()
    listing_indices = amenities["listing_indices"]
    if encoder.graph:
        amenity_vectors = encoder.encode(amenity_names[:MAX_EMBEDDED_AMENITIES])
    else:
        amenity_vectors = np.empty((0, 0), np.float32)
    return KeywordIndex(
        texts=text_index,
        amenities=_build_inverted_index(amenity_names),
        amenity_vectors=amenity_vectors,
        listings_by_amenity=RaggedArray(
            listing_indices.explode(empty_as_null=False).to_numpy(),
            listing_indices.list.len().cum_sum().to_numpy(),
        ),
    )


def _build_inverted_index(documents: list[str]) -> InvertedIndex:
    documents_utf8 = _encode_utf8(documents)
    term_batches = [np.empty(0, np.uint64)]
    length_batches = [np.empty(0, np.int64)]
    for tokens in tokenise_in_batches(pl.Series(documents, dtype=pl.String)):
        batch_terms, positions = tokens.extract_terms()
        term_batches.append(batch_terms)
        length_batches.append(np.diff(positions.searchsorted(tokens.end_offsets), prepend=0))
    occurrences = pl.concat(map(pl.Series, term_batches))
    document_lengths = np.concatenate(length_batches)
    if not len(occurrences):
        return InvertedIndex(documents_utf8)

    import scipy.sparse  # Imported lazily: serving never builds an index.

    encoded = occurrences.to_arrow().dictionary_encode()
    terms, term_index_by_code = np.unique(encoded.dictionary, return_inverse=True)
    term_indices = term_index_by_code.astype(np.int32).take(encoded.indices)
    document_offsets = np.r_[0, document_lengths.cumsum()].astype(np.int32)
    # The columns of the document-term matrix are the posting lists.
    term_frequencies = scipy.sparse.csr_array(
        (np.ones(len(occurrences), np.float32), term_indices, document_offsets)
    ).tocsc()
    term_frequencies.sum_duplicates()
    postings = RaggedArray(term_frequencies.indices, term_frequencies.indptr[1:])
    bm25_scores = _compute_bm25(term_frequencies.data, postings, document_lengths)
    return InvertedIndex(documents_utf8, terms, postings, bm25_scores)


def _encode_utf8(documents: list[str]) -> RaggedArray:
    encoded = [document.encode() for document in documents]
    byte_counts = np.array([len(document) for document in encoded], np.int64)
    return RaggedArray(np.frombuffer(b"".join(encoded), np.uint8), byte_counts.cumsum())


def _compute_bm25(
    term_frequencies: np.ndarray, postings: RaggedArray, document_lengths: np.ndarray
) -> np.ndarray:
    """Return Lucene's BM25 per posting. `term_frequencies` is aligned with `postings.values`."""
    document_frequencies = np.diff(postings.end_offsets, prepend=0)
    odds = (len(document_lengths) - document_frequencies + 0.5) / (document_frequencies + 0.5)
    idf = np.log1p(odds).astype(np.float32)
    length_norms = 1 - BM25_B + BM25_B * document_lengths / document_lengths.mean()
    saturation = (BM25_K1 * length_norms).astype(np.float32)
    scores = (
        idf.repeat(document_frequencies)
        * term_frequencies
        / (term_frequencies + saturation.take(postings.values))
    )
    return scores.astype(np.float16)
