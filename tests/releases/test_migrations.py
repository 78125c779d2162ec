import pytest

from revue_core.releases.migrations.stored_keys import get_migration


@pytest.mark.parametrize(("format_version", "stored"), [(1, {}), (3, {"signals": []})])
def test_ranker_without_stored_signals_gets_format_1_parameters(format_version, stored):
    """Format 3 has empty `signals` where an erasure rewrote a release of format 1."""
    pair_settings = {"signals": ["demand", "position"]}
    migrated = get_migration(format_version)("ranker", stored | {"pair_settings": pair_settings})
    assert migrated["signals"] == [
        {"name": "demand", "version": 1, "parameters": {}},
        {"name": "position", "version": 1, "parameters": {"jitter_km": 0.15}},
    ]
