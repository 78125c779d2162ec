import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from revue_core.common.errors import SettingsError
from revue_core.text.clean import clean_listings, clean_reviews
from revue_core.text.normalisation import normalise_text, normalise_words
from revue_core.text.settings import CleaningSettings, ScoringSettings
from revue_core.text.text_cleaner import TextCleaner
from tests.text.sample_frames import build_reviews, generate_texts

CLEANING_SETTINGS = CleaningSettings()


@pytest.fixture(scope="module")
def cleaner():
    return TextCleaner(CLEANING_SETTINGS)


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("Great<br/>stay &amp; host", "great stay host"),
        ("Fridge&microwave&lt;br/&gt;in the caf&eacute;", "fridge microwave in the café"),
        ("We <3 this place, 5 > 4!!! 😀❤️", "we 3 this place 5 4"),
        ("Photos at https://example.com/a?b=1 and www.example.org too", "photos at and too"),
        ("Write to (host@example.com), or see example.com today", "write to or see today"),
        ("very clean.would stay\r\n again", "very clean would stay again"),
        ("请看http://example.com/a房间很干净", "请看 房间很干净"),
        ("Cafe\u0301 tre\u0300s agre\u0301able", "café très agréable"),
        ("𝐋𝐨𝐯𝐞𝐥𝐲 ＱＵＩＥＴ flat", "lovely quiet flat"),
    ],
)
def test_markup_addresses_and_punctuation_are_removed(cleaner, raw_text, expected):
    assert cleaner.clean_text(raw_text).text == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "the flat was clean and the host was kind"),
        ("fr", "appartement très propre et hôte accueillant"),
        ("de", "wunderschöne ferienwohnung und freundliche gastgeberin"),
        ("fi", "asunto oli siisti ja sijainti erinomainen"),
        ("sw", "nyumba ilikuwa safi sana na mwenyeji mkarimu"),
        ("ru", "очень чистая квартира и приветливый хозяин"),
        ("ar", "الشقة نظيفة جدا والمضيف لطيف"),
        ("hi", "कमरा बहुत साफ था और मेज़बान अच्छे थे"),
        ("zh", "房间非常干净房东也很热情我们下次还会再来这里住"),
        ("ja", "とても清潔なアパートでホストも親切でした"),
        ("ko", "숙소가 깨끗했습니다"),
        ("th", "ห้องพักสะอาดมากและเจ้าของบ้านใจดี"),
    ],
)
def test_language_is_detected_and_text_is_preserved(cleaner, language, text):
    assert cleaner.clean_text(text + "!") == (text, language, None)


@pytest.mark.parametrize(
    ("raw_text", "expected_reason"),
    [
        *((text, "no_words") for text in ["", ".", "👍🏽 ❤️ 🎉", "N/A", "null", "<br/>"]),
        ("Great stay", "gopher_short_doc"),
        ("nice " * 1001, "gopher_long_doc"),
        ("10 10 10 wow", "gopher_below_alpha_threshold"),
        (" ".join(["a" * 20] * 3), "gopher_above_avg_threshold"),
        ("asdfgh qwrtp zxcvb", "unlikely_words"),
    ],
    ids=lambda value: value[:20],
)
def test_low_quality_text_is_dropped_with_a_reason(cleaner, raw_text, expected_reason):
    assert cleaner.clean_text(raw_text) == (None, None, expected_reason)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.text(alphabet="ab <>&;#@./★·é\u0301好ี1\n"))
def test_any_text_is_either_normalised_or_dropped(cleaner, raw_text):
    text, _, drop_reason = cleaner.clean_text(raw_text)
    assert (text is None) != (drop_reason is None)
    if text is not None:
        assert text == " ".join(text.split()) == normalise_text(text)


@settings(derandomize=True)
@given(st.text(alphabet=st.characters(max_codepoint=127)))
def test_ascii_fast_path_matches_the_unicode_path(ascii_text):
    assert normalise_words(ascii_text) == normalise_words(ascii_text + "😀")


def test_review_row_is_kept_when_its_text_is_dropped():
    raw = build_reviews(["The bed was very comfortable", None, ".", "ok", "ok"], "comments")
    cleaned = clean_reviews(raw, CLEANING_SETTINGS)
    assert cleaned.rows.columns == ["listing_id", "guest_id", "date", "text", "language"]
    assert cleaned.rows["text"].to_list() == ["the bed was very comfortable", *[None] * 4]
    assert cleaned.drop_counts == {"gopher_short_doc": 2, "no_words": 1}


def test_listing_names_skip_min_words_and_have_ratings_stripped():
    expected_by_name = {
        "Villa in Exton · ★4.44 · 2 bedrooms": "villa in exton 2 bedrooms",
        "Villa in Exton · ★New · 2 bedrooms": "villa in exton 2 bedrooms",
        "Villa in Exton · 2 bedrooms": "villa in exton 2 bedrooms",
        "Villa in Exton · ★5.0": "villa in exton",
        "★New★ loft": "new loft",
        "Zarqa Hüs": "zarqa hüs",
        "N/A": None,
    }
    listings = pl.DataFrame({"name": list(expected_by_name), "description": None, "price": 1.0})
    cleaning_settings = CleaningSettings(listing_columns=("name", "description"))
    rows = clean_listings(listings, cleaning_settings).rows
    assert rows.columns == [*listings.columns, "clean_name", "clean_description"]
    assert rows["clean_name"].to_list() == list(expected_by_name.values())
    assert rows["clean_description"].null_count() == len(expected_by_name)


def test_missing_text_column_is_rejected():
    with pytest.raises(SettingsError, match="'house_rules'"):
        clean_listings(pl.DataFrame(), CleaningSettings(listing_columns=("house_rules",)))


def test_process_pool_matches_single_process():
    raw = build_reviews(
        [f"ok {index}" for index in range(75_000)] + generate_texts(200), "comments"
    )
    serial = clean_reviews(raw, CLEANING_SETTINGS, scoring=ScoringSettings(workers=1))
    parallel = clean_reviews(raw, CLEANING_SETTINGS, scoring=ScoringSettings(workers=2))
    assert_frame_equal(serial.rows, parallel.rows)
    assert parallel.rows["text"].count() == 200
