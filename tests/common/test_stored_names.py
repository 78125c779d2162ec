import dataclasses
import json
import re
from typing import get_args

import numpy as np
import polars as pl
import pytest
from pydantic import BaseModel

from revue_core import RevueError, Settings
from revue_core.common import files, stored_names
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.common.stored_json import get_field_types, get_fields_by_key
from revue_core.common.stored_names import SCHEMAS, StoredSchema, get_kind, resolve_kind
from revue_core.features import signals
from revue_core.features.components import ComponentSpec, restore_component
from revue_core.lake.asset_store import AssetRecord, AssetStore, Provenance
from revue_core.lake.content_hash import hash_content
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval import sources
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.training.array_backend import build_frozen_module


def collect_classes(annotation, classes):
    for argument in get_args(annotation):
        collect_classes(argument, classes)
    has_fields = isinstance(annotation, type) and (
        dataclasses.is_dataclass(annotation) or issubclass(annotation, BaseModel)
    )
    if has_fields and annotation not in classes:
        classes.add(annotation)
        for field_type in get_field_types(annotation).values():
            collect_classes(field_type, classes)
    return classes


def test_every_stored_class_except_settings_declares_its_keys():
    components = [*signals.BUILT_IN_SIGNALS.values(), *sources.BUILT_IN_SOURCES.values()]
    classes = set()
    for cls in [*map(resolve_kind, SCHEMAS), *(cls for versions in components for cls in versions)]:
        collect_classes(cls, classes)
    for cls in classes - collect_classes(Settings, set()):
        expected = SCHEMAS[get_kind(cls)].fields if get_kind(cls) else {}
        assert get_fields_by_key(cls) == expected, cls


def rename_key(values):
    values["renamed"] = values.pop("unreviewed_bonus")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (rename_key, "lacks the key unreviewed_bonus and has the unknown key renamed"),
        (lambda values: values.pop("trips"), "lacks the key trips"),
        (lambda values: values["settings"].pop("seed"), "lacks the key seed"),
        (lambda values: values["signals"][0].update(extra=1), "unknown key extra"),
    ],
)
def test_load_rejects_missing_and_unknown_keys(demo_model, tmp_path, edit, message):
    save_artefact(demo_model.ranker, tmp_path)
    values = json.loads((tmp_path / "fields.json").read_text())
    edit(values)
    (tmp_path / "fields.json").write_text(json.dumps(values))
    with pytest.raises(RevueError, match=message):
        load_artefact(Ranker, tmp_path)


def test_load_rejects_renamed_nested_artefact(demo_model, tmp_path):
    save_artefact(demo_model.ranker, tmp_path)
    (tmp_path / "habits").rename(tmp_path / "renamed")
    with pytest.raises(RevueError, match="lacks the key habits and has the unknown key renamed"):
        load_artefact(Ranker, tmp_path)


def test_restore_rejects_missing_signal_parameter():
    with pytest.raises(RevueError, match="lacks the key jitter_km"):
        restore_component(ComponentSpec("position", 1, {}), signals.BUILT_IN_SIGNALS)


@dataclasses.dataclass(frozen=True)
class RenamedTable:
    records: pl.DataFrame
    row_count: int = 0


def test_renamed_fields_keep_their_stored_keys(tmp_path, monkeypatch):
    class_path = f"{RenamedTable.__module__}:RenamedTable"
    monkeypatch.setitem(stored_names._KINDS, class_path, "example")
    table = RenamedTable(pl.DataFrame({"a": [1]}), 5)
    monkeypatch.setitem(SCHEMAS, "example", StoredSchema(class_path, "rows count"))
    with pytest.raises(TypeError, match="differ in the fields"):
        save_artefact(table, tmp_path)

    monkeypatch.setitem(
        SCHEMAS, "example", StoredSchema(class_path, rows="records", count="row_count")
    )
    save_artefact(table, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"rows.parquet", "fields.json"}
    assert json.loads((tmp_path / "fields.json").read_text()) == {"count": 5}
    assert load_artefact(RenamedTable, tmp_path).row_count == 5


def test_inference_rejects_unknown_weight_names(demo_model):
    weights = demo_model.towers.weights | {"guest.renamed.weight": np.eye(2, dtype=np.float32)}
    with pytest.raises(KeyError, match="renamed"):
        build_frozen_module(weights)


def save_asset(store, name, value):
    store.save(name, value, AssetRecord(version=hash_content(value), provenance=Provenance()))


def test_stored_asset_contains_no_python_module_or_class_name(demo_model, tmp_path):
    save_asset(AssetStore(tmp_path), "two_tower", demo_model.towers)
    for file in tmp_path.rglob("*.json"):
        assert not re.search(f"revue_core|{Towers.__name__}", file.read_text()), file
    assert AssetStore(tmp_path).load("two_tower").digest == demo_model.towers.digest


@pytest.mark.parametrize("disposable", [True, False])
def test_load_retries_when_version_is_replaced_during_read(tmp_path, monkeypatch, disposable):
    save_asset(AssetStore(tmp_path), "stays", pl.DataFrame({"a": [1]}))
    compute_checksums = files.compute_checksums

    def replace_version_first(directory):
        monkeypatch.setattr(files, "compute_checksums", compute_checksums)
        save_asset(AssetStore(tmp_path), "stays", pl.DataFrame({"a": [2]}))
        return compute_checksums(directory)

    monkeypatch.setattr(files, "compute_checksums", replace_version_first)
    assert AssetStore(tmp_path, disposable).load("stays")["a"].to_list() == [2]
    assert AssetStore(tmp_path).read_record("stays")
