import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.search.inverted_index import KeywordIndex, SearchWeights
from revue_core.serving.text_search import TextSearch
from revue_core.text.text_encoder import TextEncoder
from tests.search.sample_listings import LISTINGS, WORD_LISTS, index_listings

LISTING_NAMES = list(LISTINGS)
ALL_INDICES = np.arange(len(LISTINGS))


@pytest.fixture(scope="module")
def keyword_features(demo_dataset, tmp_path_factory):
    """Features with a saved index of `LISTINGS`, and no vectors, which would be noise."""
    directory = tmp_path_factory.mktemp("keywords")
    save_artefact(index_listings(LISTINGS.values()), directory)
    return replace(
        demo_dataset.features,
        keyword_index=load_artefact(KeywordIndex, directory),
        search_vectors=np.zeros((len(LISTINGS), 1), np.float16),
        encoder=TextEncoder.create_empty(),
    )


def search_listings(features, phrase):
    return TextSearch(features).score_listings(phrase, ALL_INDICES)


def explain_listing(result, listing_name):
    [explanation] = result.explain_listings(np.array([LISTING_NAMES.index(listing_name)]))
    return explanation


@pytest.mark.parametrize(
    ("phrase", "expected_name", "expected_snippet"),
    [
        ("SAUNAS", "long_text", "There is a cedar sauna in the yard"),
        ("cot", "cot", "Crib - available upon request"),
        ("a hot tub", "tub", "Private hot tub"),
        ("pool", "pool", "Shared outdoor pool"),
        ("pool table", "billiards", "Pool table"),
        ("pets allowed", "pets", "Pets allowed"),
        ("bike", "negations", "Bikes welcome"),
        ("non-smoking", "negations", "No smoking"),
        ("wheelchair accessible no stairs", "step_free", "with no stairs"),
        ("cafe", "parks", "Near two parks and a Café"),
        ("露天風呂", "japanese", "露天風呂があります"),
        ("주차장", "korean", "넓은 주차장이 있는 숙소"),
        ("สระว่ายน้ำ", "thai", "บ้านพักมีสระว่ายน้ำส่วนตัว"),
        ("балкон", "russian", "Квартира с балконом"),
        ("बगीचा", "hindi", "शांत कमरा और बड़ा बगीचा"),
        ("jardins", "french", "Un jardin et une cheminée"),
        ("no centro", "portuguese", "Apartamento no centro com varanda"),
    ],
)
def test_only_matching_listing_ranks_first_with_its_snippet(
    keyword_features, phrase, expected_name, expected_snippet
):
    result = search_listings(keyword_features, phrase)
    explanations = dict(zip(LISTING_NAMES, result.explain_listings(ALL_INDICES), strict=True))
    assert LISTING_NAMES[result.scores.argmax()] == expected_name
    matching_names = [name for name in LISTING_NAMES if explanations[name].code == "search_match"]
    assert matching_names == [expected_name]
    assert f"“{expected_snippet}”" in explanations[expected_name].text
    assert not result.notices


@pytest.mark.parametrize(
    ("phrase", "expected_name"),
    [
        ("fireplace", "negations"),
        ("pets", "negations"),
        ("ascenseur", "french"),
        ("лифт", "russian"),
        ("no smoking", "pets"),
        ("without a hot tub", "tub"),
        ("no stairs", "walk-up"),
        ("step-free", "walk-up"),
    ],
)
def test_only_contradicting_listing_scores_below_zero(keyword_features, phrase, expected_name):
    scores = search_listings(keyword_features, phrase).scores
    assert [LISTING_NAMES[index] for index in np.flatnonzero(scores < 0)] == [expected_name]


def test_head_noun_scores_above_modifier(keyword_features):
    result = search_listings(keyword_features, "floor")
    scores = dict(zip(LISTING_NAMES, result.scores, strict=True))
    assert scores["wooden_floor"] > scores["ground"] > 0


def test_phrase_without_an_amenity_name_boosts_the_most_similar_amenity(demo_dataset):
    """The test encoder ignores the order of letter pairs, so "mmhaock" is near "hammock"."""
    features = demo_dataset.features
    result = TextSearch(features).score_listings("mmhaock", np.arange(len(features.catalogue)))
    [explanation] = result.explain_listings(result.scores.argmax(keepdims=True))
    assert explanation.text == "weak match: “Hammock” is close in meaning"


def test_modifier_is_a_strong_match_only_before_another_query_word(keyword_features):
    with_head = search_listings(keyword_features, "sauna of cedar")
    without_head = search_listings(keyword_features, "yard of cedar")
    assert explain_listing(with_head, "long_text").code == "search_match"
    assert explain_listing(without_head, "long_text").code == "search_weak"


def test_partial_match_is_weak_and_lists_missing_keywords(keyword_features):
    result = search_listings(keyword_features, "sauna and helipad")
    explanation = explain_listing(result, "long_text")
    assert explanation.text.startswith("weak match")
    assert explanation.values["missing"] == ["helipad"]
    assert [notice.code for notice in result.notices] == ["weak_match"]


def test_modifier_in_an_amenity_name_is_a_weak_match(keyword_features):
    result = search_listings(keyword_features, "hot room")
    assert explain_listing(result, "cot").code == "search_weak"


@pytest.mark.parametrize(
    "phrase", ["place with a hot tub", "a home with hot tub", "to stay with a hot tub"]
)
def test_a_noun_for_any_lodging_is_no_keyword(keyword_features, phrase):
    result = search_listings(keyword_features, phrase)
    assert result.scores.tolist() == search_listings(keyword_features, "hot tub").scores.tolist()
    assert result.notices == ()


def test_an_adjective_of_a_lodging_noun_matches_before_any_noun(keyword_features):
    result = search_listings(keyword_features, "a plain place")
    assert explain_listing(result, "cot").code == "search_match"


def test_stemming_does_not_match_parking_to_parks(keyword_features):
    assert not search_listings(keyword_features, "parking").scores.any()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(WORD_LISTS)
def test_any_phrase_returns_finite_scores_and_verbatim_snippets(keyword_features, words):
    result = search_listings(keyword_features, " ".join([*words, "room"]))
    assert np.isfinite(result.scores).all()
    explanations = result.explain_listings(ALL_INDICES)
    for (description, amenities), explanation in zip(LISTINGS.values(), explanations, strict=True):
        for snippet in explanation.values["quotes"]:
            assert snippet in f"{description} {amenities}"


def test_search_and_query_are_freed_without_garbage_collection(keyword_features):
    gc.disable()
    try:
        search = TextSearch(keyword_features)
        result = search.score_listings("hot tub, no stairs", ALL_INDICES)
        references = [weakref.ref(search), weakref.ref(result.query)]
        del search, result
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_out_of_vocabulary_phrase_returns_only_weak_matches(recommender):
    notices = []
    results = recommender.search("qwfp zxcvb", explain=True, notify=notices.append)
    assert all(reasons[0].startswith("weak match") for reasons in results["reasons"])
    assert [notice.code for notice in notices] == ["weak_match"]


def test_hybrid_search_ranks_listings_with_the_amenity_first(recommender):
    catalogue = recommender.model.features.catalogue
    results = recommender.search("hammock", k=5).join(catalogue, "listing_id")
    has_amenity = results["amenities"].list.contains("Hammock")
    has_mention = results["name"].str.contains("hammock")
    assert (has_amenity | has_mention).to_list() == [True] * 5


def test_approximate_search_rescores_the_top_allowed_listings_exactly(demo_dataset):
    features = demo_dataset.features
    # A small `rescore_count` enables approximate search on the demo catalogue.
    weights = SearchWeights(rescore_count=12, projection_dimensions=24)
    approximate_features = replace(
        features, keyword_index=replace(features.keyword_index, weights=weights)
    )
    phrase = "quiet flat near the sea"
    allowed_indices = np.arange(0, len(features.catalogue), 3)

    exact = TextSearch(features).score_listings(phrase, allowed_indices)
    approximate = TextSearch(approximate_features).score_listings(phrase, allowed_indices)

    expected = exact.scores[allowed_indices]
    actual = approximate.scores[allowed_indices]
    assert np.sort(actual)[-5:] == pytest.approx(np.sort(expected)[-5:], abs=1e-5)
    assert not np.allclose(actual, expected, atol=1e-4)
