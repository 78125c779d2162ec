import copy
import mmap
import resource
import shutil
import time
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest

from revue_core.common.errors import RevueError
from revue_core.common.serialization import (
    MIN_MMAP_BYTES,
    NamedArrays,
    copy_to_bytes,
    load_artefact,
    save_artefact,
)
from revue_core.lake.asset_store import AssetRecord, AssetStore, Provenance
from revue_core.lake.content_hash import hash_content


@dataclass(frozen=True)
class Weights:
    arrays: NamedArrays


@pytest.mark.parametrize("memory_map", [False, True])
def test_arrays_round_trip_with_order_shape_and_dtype(tmp_path, memory_map):
    arrays = {
        "z": np.arange(6, dtype=np.int32).reshape(2, 3).T,
        "m": np.array(0.5, np.float32),
        "large": np.arange(MIN_MMAP_BYTES + 1).astype(np.uint8),
        "flags": np.array([True, False]),
        "half": np.array([1.5, -2], np.float16),
        "a": np.empty((4, 0)),
    }
    save_artefact(Weights(arrays), tmp_path)
    loaded = load_artefact(Weights, tmp_path, memory_map=memory_map).arrays
    shutil.rmtree(tmp_path)
    assert isinstance(loaded["large"].base, mmap.mmap) == memory_map
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


@dataclass(frozen=True)
class Graph:
    content: bytes = field(metadata={"suffix": ".bin"})


def test_memory_mapped_bytes_hash_and_save_like_plain_bytes(tmp_path):
    graph = Graph(b"ab" * MIN_MMAP_BYTES)
    save_artefact(graph, tmp_path / "first")
    mapped = load_artefact(Graph, tmp_path / "first", memory_map=True)
    assert isinstance(mapped.content, mmap.mmap)
    assert copy_to_bytes(mapped.content) == graph.content
    assert copy.deepcopy(mapped) == graph
    assert hash_content(mapped) == hash_content(graph)
    save_artefact(mapped, tmp_path / "second")
    assert load_artefact(Graph, tmp_path / "second") == graph


def test_array_files_respect_umask_and_raise_os_error_on_full_disk(tmp_path):
    weights = Weights({"a": np.zeros(10_000_000)})
    save_artefact(weights, tmp_path / "complete")
    assert len({path.stat().st_mode for path in (tmp_path / "complete").iterdir()}) == 1
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_artefact(weights, tmp_path / "truncated")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_cached_load_ignores_mutation_and_rejects_corrupt_file(tmp_path):
    store = AssetStore(tmp_path)
    rows = pl.DataFrame({"a": [1, 2]})
    record = AssetRecord(version=hash_content(rows), provenance=Provenance())
    directory = store.save("a", rows, record, consumer_count=3)
    store.load("a").extend(rows)
    assert store.load("a")["a"].to_list() == [1, 2]
    time.sleep(0.02)  # Modification times have a coarse resolution.
    file = directory / "rows.parquet"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(RevueError, match="is corrupt"):
        store.load("a")
