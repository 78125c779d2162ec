import pytest

from revue_core.text.runtime.star_labels import map_labels_to_stars


@pytest.mark.parametrize(
    ("labels", "expected_stars"),
    [
        (["POSITIVE", "NEGATIVE"], [5, 1]),
        (["positive", "negative", "neutral"], [5, 1, 3]),
        (["Very Positive", "Positive", "Neutral", "Negative", "Very Negative"], [5, 4, 3, 2, 1]),
        (["10 stars", "1 star", "5 stars"], [5, 1, 3]),
        (["LABEL_0", "LABEL_1"], [1, 5]),
        (["awful", "superb"], [1, 5]),
    ],
)
def test_labels_are_ordered_by_polarity_number_or_position(labels, expected_stars):
    assert map_labels_to_stars(labels) == expected_stars
