"""Listings and phrases for the search tests."""

import polars as pl
from hypothesis import strategies as st

from revue_core.search.inverted_index import build_keyword_index
from revue_core.text.text_encoder import TextEncoder

# The description and the amenities of each listing.
LISTINGS = {
    "long_text": ("Lovely home. " * 80 + "<br/>There is a cedar sauna in the yard.", []),
    "cot": ("A plain room", ["Crib - available upon request", "Hot water"]),
    "tub": ("A cabin", ["Private hot tub"]),
    "bath": ("Hot drinks, and an old tub", ["Hot water"]),
    "pool": ("A villa", ["Shared outdoor pool"]),
    "billiards": ("A den with a pool table", ["Pool table"]),
    "negations": (
        "No smoking<br/>Bikes welcome. Sorry, no sauna or fireplace. Pets are not allowed",
        [],
    ),
    "pets": ("We love dogs", ["Pets allowed", "Smoking allowed"]),
    "step_free": ("Wheelchair accessible bungalow, with no stairs", []),
    "ground": ("A ground-floor flat", []),
    "walk-up": ("An accessible location. A third-floor walk-up, not for a wheelchair", []),
    "wooden_floor": ("A hall that is large and has a wooden floor", []),
    "parks": ("Near two parks and a Café", []),
    "japanese": ("駅から近い静かな部屋。露天風呂があります", []),
    "korean": ("넓은 주차장이 있는 숙소", []),
    "thai": ("บ้านพักมีสระว่ายน้ำส่วนตัว", []),
    "russian": ("Квартира с балконом, без лифта", []),
    "hindi": ("शांत कमरा और बड़ा बगीचा", []),
    "portuguese": ("Apartamento no centro com varanda", []),
    "french": ("Un jardin et une cheminée, sans ascenseur", []),
    "blank": (None, None),
}

# Tokens that trigger the tokenizer's special rules.
EDGE_CASE_TOKENS = [
    "no",
    "not",
    "hot",
    "tub",
    "-",
    "free",
    "step",
    "or",
    ",",
    "風",
    "呂",
    "allowed",
    "’",
]
WORD_LISTS = st.lists(st.sampled_from(EDGE_CASE_TOKENS) | st.text(max_size=3))


def index_listings(rows):
    """Build a keyword index, without amenity vectors, from (description, amenities) pairs."""
    schema = {"description": pl.String, "amenities": pl.List(pl.String)}
    listings = pl.DataFrame(list(rows), schema, orient="row")
    return build_keyword_index(listings, ["description"], TextEncoder.create_empty())
