import numpy as np
import polars as pl
import pytest

from revue_core.common.errors import QueryError
from revue_core.data.ids import UNKNOWN_INDEX, IdMap

LARGE_ID = 1234567890123456789


@pytest.mark.parametrize("repeat_count", [1, 9])
@pytest.mark.parametrize("container", [list, pl.Series, np.array])
def test_get_indices_of_integer_and_string_ids(container, repeat_count):
    integer_map = IdMap(pl.Series([-1, 7, LARGE_ID]))
    string_map = IdMap(pl.Series(["007", "7", "é"]))
    string_ids = container([" 7", "007", "é", str(LARGE_ID), str(LARGE_ID + 1), ""] * repeat_count)
    expected = [1, UNKNOWN_INDEX, UNKNOWN_INDEX, 2, UNKNOWN_INDEX, UNKNOWN_INDEX]
    assert integer_map.get_indices(string_ids).tolist() == expected * repeat_count
    expected = [1, 0, 2, UNKNOWN_INDEX, UNKNOWN_INDEX, UNKNOWN_INDEX]
    assert string_map.get_indices(string_ids).tolist() == expected * repeat_count
    integer_ids = container([7, 8] * repeat_count)
    for id_map in (integer_map, string_map):
        assert id_map.get_indices(integer_ids).tolist() == [1, UNKNOWN_INDEX] * repeat_count
        assert id_map.get_ids(id_map.get_indices(id_map.ids)).equals(id_map.ids)


@pytest.mark.parametrize("value", ["seven", "007", 2**63])
def test_parse_ids_returns_strings_if_an_id_is_not_int64(value):
    assert IdMap(pl.Series([7])).parse_ids([7, value]).to_list() == ["7", str(value)]


@pytest.mark.parametrize("value", [7.0, True, None, " "])
def test_parse_rejects_malformed_id(value):
    with pytest.raises(QueryError, match="is not an id"):
        IdMap(pl.Series([7])).parse_ids([7, value])
