"""Measure search relevance on a snapshot: hybrid search against embeddings alone.

    python -m benchmarks.search SNAPSHOT

For attribute queries, a listing is relevant if a regex that is independent of the tokenizer
matches its amenities or text. Descriptive queries are scored by a cross-encoder on the full text.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from sentence_transformers import CrossEncoder

from benchmarks.tables import print_table
from revue_core.data.columns import AMENITIES
from revue_core.data.dump import read_listings
from revue_core.features.listing_features import ListingFeatures, build_listing_features
from revue_core.search.inverted_index import KeywordIndex
from revue_core.serving.text_search import TextSearch
from revue_core.settings import Settings
from revue_core.text.clean import clean_listings
from revue_core.text.embed import embed_listings
from revue_core.text.normalisation import strip_markup

TOP_K = 5
CROSS_ENCODER_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
NEGATION_PATTERN = r"\b(?:no|not|without)\b(?: \w+){0,2} "

# These queries are held out: search was designed and tuned on others.
PATTERN_BY_ATTRIBUTE_QUERY = {
    "microwave": r"microwave",
    "sun loungers": r"sun ?lounger|sun ?bed",
    "pizza oven": r"pizza oven",
    "walk-in shower": r"walk.in shower",
    "netflix": r"netflix",
    "game console": r"game console|playstation|xbox|nintendo|\bps[345]\b",
    "roof terrace": r"roof ?(?:top)?[ -]terrace",
    "sofa bed": r"sofa.?bed",
    "with a toaster": r"toaster",
    "garage": r"garage",
    "ensuite": r"en.?suite",
    "trampoline": r"trampoline",
    "luggage dropoff": r"luggage (?:drop|stor)|(?:drop|store|leave).{0,15}(?:luggage|bags)",
    "courtyard": r"court ?yard",
    "hair dryer": r"hair.?dr[yi]er",
    "wood burning stove": r"wood.?burn|wood (?:stove|heater|fire)|log.?burn|combustion",
    "children's toys": r"\btoys\b",
    "rice cooker": r"rice (?:cooker|maker)",
    "room with a projector": r"projector",
    "concierge": r"concierge|porter\b",
    "smart lock": r"smart ?lock",
    "veranda": r"veranda",
    "playground": r"play ?ground",
    "kitchenette": r"kitchenette",
    "exercise equipment": r"exercise equipment|\bgym\b",
}
DESCRIPTIVE_QUERIES = (
    "peaceful retreat surrounded by nature",
    "somewhere special for an anniversary",
    "big house for a group of friends",
    "old building full of character",
    "sleek modern design with lots of light",
    "walk to restaurants and bars",
    "good for a family with young children",
    "cheap and simple room for one night",
    "wonderful views at sunset",
    "cosy place for a winter weekend",
    "convenient for a work trip",
    "luxury with every comfort",
    "artistic and quirky home",
    "private and secluded, no neighbours",
    "relax outdoors with a glass of wine",
)


def measure_relevance(
    features: ListingFeatures, listings: pl.DataFrame, text_columns: list[str]
) -> pl.DataFrame:
    """Each method's precision on attribute queries, and its mean logit on descriptive ones."""
    texts = [strip_markup(". ".join(filter(None, row))) for row in listings[text_columns].rows()]
    amenities = ["\n".join(names or []) for names in listings[AMENITIES].to_list()]
    documents = [f"{text}\n{names}".lower() for text, names in zip(texts, amenities, strict=True)]
    relevance_by_query = {}
    for query, pattern in PATTERN_BY_ATTRIBUTE_QUERY.items():
        is_relevant = _label_relevance(pattern, documents)
        if is_relevant.sum() >= TOP_K:
            relevance_by_query[query] = is_relevant

    cross_encoder = CrossEncoder(CROSS_ENCODER_MODEL)
    features_by_method = {
        "Embeddings alone": replace(features, keyword_index=KeywordIndex()),
        "ReVue": features,
    }
    rows = []
    for method, method_features in features_by_method.items():
        search = TextSearch(method_features)
        precision_by_query = {
            query: is_relevant[_search_top_k(search, query, len(texts))].mean()
            for query, is_relevant in relevance_by_query.items()
        }
        query_text_pairs = [
            (query, texts[listing_index])
            for query in DESCRIPTIVE_QUERIES
            for listing_index in _search_top_k(search, query, len(texts))
        ]
        rows.append(
            {
                "Method": method,
                "Attribute queries": len(precision_by_query),
                "Precision": np.mean(list(precision_by_query.values())),
                "Cross-encoder logit": float(cross_encoder.predict(query_text_pairs).mean()),
                "Worst query": min(precision_by_query, key=precision_by_query.__getitem__),
            }
        )
    return pl.DataFrame(rows)


def _label_relevance(pattern: str, documents: list[str]) -> np.ndarray:
    """Whether each document has a match of `pattern` that is not negated."""
    negated_pattern = f"{NEGATION_PATTERN}(?:{pattern})"
    affirmed_texts = (re.sub(negated_pattern, " ", document) for document in documents)
    return np.array([bool(re.search(pattern, text, re.MULTILINE)) for text in affirmed_texts])


def _search_top_k(search: TextSearch, query: str, listing_count: int) -> np.ndarray:
    scores = search.score_listings(query, np.arange(listing_count)).scores
    return np.argsort(-scores, kind="stable")[:TOP_K]


def main(snapshot: Path) -> None:
    settings = Settings()
    raw_listings = read_listings(snapshot, settings.reading).rows
    listings = clean_listings(raw_listings, settings.cleaning).rows
    embeddings = embed_listings(listings, settings.embedding)
    features = build_listing_features(listings, embeddings, settings.features)
    metrics = measure_relevance(features, listings, list(embeddings.vectors))
    print_table(f"Search, top {TOP_K}", metrics)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
