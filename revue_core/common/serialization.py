"""Save and load artefacts, which are frozen dataclasses, as directories, without pickle.

A field's type determines its file format: Parquet for a frame, safetensors for arrays, raw for
`bytes`, a subdirectory for a nested artefact, and one shared JSON file for all other fields.
`stored_names.py` defines the names of those files and keys.
"""

import dataclasses
import hashlib
import json
import mmap
import sys
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy

from revue_core.common.stored_json import (
    Migration,
    decode_json,
    encode_json,
    get_field_types,
    get_fields_by_key,
    migrate_to_fields,
    skip_migration,
)

NamedArrays = dict[str, np.ndarray]
FIELDS_FILE = "fields.json"
# Smaller files are quick to read, and an in-memory copy is safe from later changes to the file.
MIN_MMAP_BYTES = 16 * 2**20


def save_artefact(artefact: Any, directory: Path) -> None:
    """Write `artefact` into `directory`. The write is not atomic."""
    directory.mkdir(parents=True, exist_ok=True)
    cls: type = type(artefact)
    json_values = {}
    for key, name in get_fields_by_key(cls).items():
        field_type, value = get_field_types(cls)[name], getattr(artefact, name)
        if field_type is pl.DataFrame:
            # LZ4 writes and reads in half the time of zstd.
            value.write_parquet(directory / f"{key}.parquet", compression="lz4", statistics=False)
        elif field_type in (np.ndarray, NamedArrays):
            arrays = {key: value} if field_type is np.ndarray else value
            # safetensors does not preserve key order, which sets the order of a model's inputs.
            json_values[key] = list(arrays)
            _write_arrays(arrays, directory / f"{key}.safetensors")
        elif field_type is bytes:
            (directory / (key + _get_suffix(cls, name))).write_bytes(value)
        elif dataclasses.is_dataclass(field_type):
            save_artefact(value, directory / key)
        elif field_type == GenericAlias(dict, (str, cls)):  # Named artefacts of the same class.
            json_values[key] = list(value)
            for index, item in enumerate(value.values()):
                save_artefact(item, directory / key / str(index))
        else:
            json_values[key] = encode_json(value, field_type)
    (directory / FIELDS_FILE).write_text(json.dumps(json_values, indent=1), encoding="utf-8")


def load_artefact[Artefact](
    cls: type[Artefact],
    directory: Path,
    migrate: Migration = skip_migration,
    memory_map: bool = False,
    read_frame: Callable[[Path], pl.DataFrame] = lambda file: pl.read_parquet(file, glob=False),
) -> Artefact:
    """Load an artefact written by `save_artefact`.

    Args:
        cls: The class of the artefact.
        directory: The artefact's directory.
        migrate: Converts the keys of an older format to the current ones.
        memory_map: Memory-map large arrays and bytes, so that processes share them. Their files
            may then be deleted, but not modified.
        read_frame: Reads the Parquet files of this artefact, but not those of nested ones.

    Raises:
        StoredKeyError: If a key is missing after `migrate`, or no field reads it.
    """
    artefact_class: type = cls
    keys = {name: key for key, name in get_fields_by_key(artefact_class).items()}
    stored = _list_files(cls, directory) | json.loads((directory / FIELDS_FILE).read_bytes())
    values: dict[str, Any] = {}
    for name, value in migrate_to_fields(cls, stored, migrate).items():
        field_type = get_field_types(artefact_class)[name]
        if field_type is pl.DataFrame:
            values[name] = read_frame(value)
        elif field_type in (np.ndarray, NamedArrays):
            arrays = _read_arrays(directory / f"{keys[name]}.safetensors", memory_map)
            ordered = {array_name: arrays[array_name] for array_name in value}
            values[name] = arrays[keys[name]] if field_type is np.ndarray else ordered
        elif field_type is bytes:
            should_map = memory_map and _should_memory_map(value)
            values[name] = _memory_map_file(value) if should_map else value.read_bytes()
        elif isinstance(field_type, type) and dataclasses.is_dataclass(field_type):
            values[name] = load_artefact(field_type, value, migrate, memory_map)
        elif field_type == GenericAlias(dict, (str, cls)):
            values[name] = {
                item: load_artefact(cls, directory / keys[name] / str(index), migrate, memory_map)
                for index, item in enumerate(value)
            }
        else:
            values[name] = decode_json(field_type, value, migrate)
    return cls(**values)


def copy_to_bytes(content: bytes | mmap.mmap) -> bytes:
    """Copy a `bytes` field for a library that rejects an mmap, and release the mapped pages."""
    copy = bytes(content)
    if isinstance(content, mmap.mmap):
        content.madvise(mmap.MADV_DONTNEED)
    return copy


def compute_digest(arrays: NamedArrays) -> str:
    """A short content hash of `arrays`, by which other artefacts refer to them."""
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).ravel().data)
    return hasher.hexdigest()[:16]


def _write_arrays(arrays: NamedArrays, path: Path) -> None:
    contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    try:
        safetensors.numpy.save_file(contiguous, path)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library ignores the umask.


def _read_arrays(path: Path, memory_map: bool) -> NamedArrays:
    """Parse a file's header here to memory-map it, since safetensors' own reader copies."""
    if not (memory_map and _should_memory_map(path)):
        return safetensors.numpy.load_file(path)
    content = _memory_map_file(path)
    data_start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:data_start]).items():
        dtype_code = entry["dtype"]  # BOOL, or a type letter and a bit width, such as F32.
        dtype = (
            "?" if dtype_code == "BOOL" else f"<{dtype_code[0].lower()}{int(dtype_code[1:]) // 8}"
        )
        offset = data_start + entry["data_offsets"][0]
        arrays[name] = np.ndarray(entry["shape"], dtype, content, offset)
    return arrays


def _should_memory_map(path: Path) -> bool:
    """False for a small file, and on Windows, which cannot delete a memory-mapped file."""
    return path.stat().st_size >= MIN_MMAP_BYTES and sys.platform != "win32"


class _PicklableMmap(mmap.mmap):
    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        """Pickle as a copy, as a memory-mapped array does, for users of multiprocessing."""
        return bytes, (bytes(self),)


def _memory_map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return _PicklableMmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _list_files(cls: type, directory: Path) -> dict[str, Path]:
    """Map each stored key to its Parquet file, bytes file or nested artefact in `directory`."""
    bytes_files = {
        key + _get_suffix(cls, name)
        for key, name in get_fields_by_key(cls).items()
        if get_field_types(cls)[name] is bytes
    }
    return {
        path.stem: path
        for path in directory.glob("[!.]*")
        if path.suffix == ".parquet" or path.name in bytes_files or (path / FIELDS_FILE).exists()
    }


def _get_suffix(cls: Any, field_name: str) -> str:
    """Return the suffix that a `bytes` field declares: `field(metadata={"suffix": ".faiss"})`."""
    return cls.__dataclass_fields__[field_name].metadata["suffix"]
