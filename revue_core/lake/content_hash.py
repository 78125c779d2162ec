"""Hash a value by its content."""

import dataclasses
import hashlib
from itertools import chain
from mmap import mmap
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel


def hash_content(value: Any) -> str:
    """Return a deterministic hash, so that an unchanged `value` keeps downstream assets fresh."""
    if isinstance(value, pl.DataFrame):
        value = [str(value.schema), value.hash_rows().to_numpy() if value.width else None]
    elif isinstance(value, BaseModel):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    hasher = hashlib.sha256()
    if isinstance(value, dict | list | tuple):
        items = chain.from_iterable(value.items()) if isinstance(value, dict) else value
        hasher.update("".join(map(hash_content, items)).encode())
    elif isinstance(value, np.ndarray):
        hasher.update(f"{value.shape}{value.dtype}".encode())
        hasher.update(np.ascontiguousarray(value).ravel().view(np.uint8).data)
    elif isinstance(value, bytes | mmap):
        hasher.update(value)
    else:
        hasher.update(repr(value).encode())
    return hasher.hexdigest()[:16]
