import pytest

from revue_core.common.errors import SettingsError
from revue_core.settings import PRESETS
from revue_core.settings_file import load_settings


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(text, preset=None, encoding="utf-8"):
        (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
        return load_settings(preset, tmp_path / "settings.yaml")

    return write_and_load


def test_preset_is_unchanged_without_overrides(load_yaml):
    assert (
        load_settings(None, None) == load_yaml("") == load_yaml("ranker:\n") == PRESETS["default"]()
    )
    assert (
        load_settings("reference", None) == load_yaml("preset: reference") == PRESETS["reference"]()
    )
    assert load_yaml("preset: reference", preset="default") == PRESETS["default"]()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_file_overrides_only_named_settings(load_yaml, encoding):
    text = "# Réglages\r\npreset: reference\r\n\r\nranker:\r\n\tlearning_rate: 3e-4\r\n"
    expected = PRESETS["reference"]().model_dump()
    expected["ranker"]["learning_rate"] = 0.0003
    assert load_yaml(text, encoding=encoding).model_dump() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ranker:\n  epoch: 3", r"unknown setting ranker\.epoch\. The nearest is ranker\.epochs"),
        ("rankr:\n  epochs: 3", r"rankr\. The nearest is ranker\."),
        ("ranker:\n  max_rows: 3", r"nearest is reading\.max_rows"),
        ("max_rows: 3", r"nearest is reading\.max_rows"),
        ("ranker.epochs: 3", "indented below `ranker:`"),
        ("ranker: 3", "ranker is a group"),
        ("ranker:\n  epochs: many", r"'many' for ranker\.epochs"),
        ("reading:\n  max_left_out_share: 5", r"5 for reading\.max_left_out_share"),
        ("reading:\n  encoding: runes", r"'runes' for reading\.encoding"),
        ("reading:\n  extra_listing_columns: view", "should be a list"),
        ("ranker:\n  epochs: 1\nranker:\n  epochs: 2", "line 3.*ranker is given twice"),
        ("ranker: [1", "line 1: not valid YAML"),
        ("evaluation:\n  cutoff: 2024-13-45", "not valid YAML"),
        ("ranker: !!python/object/apply:print [1]", "not valid YAML"),
        ("ranker: !!bool maybe", "not valid YAML"),
        ("- ranker", "groups of settings"),
        ("preset: best", "'best'.*default or reference"),
    ],
)
def test_invalid_file_error_names_the_cause(load_yaml, text, cause):
    with pytest.raises(SettingsError, match=cause):
        load_yaml(text)


def test_relative_paths_resolve_against_file_directory(load_yaml, tmp_path):
    (tmp_path / "encoder").mkdir()
    settings = load_yaml(
        "ranker: {warm_start: lake}\nembedding: {model: encoder}\nsentiment: {model: hub/name}"
    )
    assert settings.ranker.warm_start == str(tmp_path / "lake")
    assert settings.embedding.model == str(tmp_path / "encoder")
    assert settings.sentiment.model == "hub/name"


def test_missing_file_error_names_the_path(tmp_path):
    with pytest.raises(SettingsError, match=r"nowhere\.yaml"):
        load_settings(None, tmp_path / "nowhere.yaml")
