import pytest
from pydantic import ValidationError

from revue_core import Settings
from revue_core.features.settings import BUILT_IN_SIGNAL_NAMES
from revue_core.features.signals import BUILT_IN_SIGNALS


def test_valid_signal_names_match_the_registry():
    assert sorted(BUILT_IN_SIGNAL_NAMES) == sorted(BUILT_IN_SIGNALS)


@pytest.mark.parametrize(
    ("names", "message"), [(["hots"], "Did you mean host"), (["host", "host"], "twice")]
)
def test_unknown_or_repeated_signal_name_is_rejected(names, message):
    with pytest.raises(ValidationError, match=message):
        Settings(pairs={"signals": names})


@pytest.mark.parametrize("column", ["number_of_reviews", "rating", "availability_365", "bookable"])
def test_leaky_column_is_rejected_as_a_feature(column):
    with pytest.raises(ValidationError, match="scrape day"):
        Settings(features={"dense": (column,)})
