"""The registry of a lake's publish targets, and the identity under which it writes to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from revue_core.common import files
from revue_core.common.errors import LakeError
from revue_core.releases.location import is_url, parse_location

TARGETS_FILE = "published.json"


class TargetOwner(BaseModel, frozen=True):
    """A lake's root directory. Its inode, unlike its content, is not shared with a copy.

    The field names are the stored keys.
    """

    path: str
    inode: int

    @classmethod
    def from_root(cls, root: Path) -> Self:
        return cls(path=str(root.resolve()), inode=root.stat().st_ino)

    def matches_root(self, root: Path) -> bool:
        """Whether `root` is this directory, even renamed or remounted, and not a snapshot of it."""
        original = Path(self.path)
        has_original = original.exists() and original.stat().st_ino == self.inode
        return root.stat().st_ino == self.inode and (not has_original or original.samefile(root))


class TargetRegistry(BaseModel):
    """Every target that may hold releases of the lake. The field names are the stored keys."""

    lake_ids: dict[str, set[str]] = {}
    """By URL, the ids of the markets that were uploaded to it, removed markets included."""
    current: dict[str, str | None] = {}
    """By market directory, relative to the root, the URL that mirrors its releases."""
    copied_from: str | None = None
    """The path that this lake was copied from, if its targets had no recorded owner then."""
    includes_run_history: bool = False
    """Whether the targets that only Dagster's run history records have been added."""


def normalise_url(url: str) -> str:
    """Strip a trailing slash, or make a path absolute so that it is independent of the cwd."""
    return url.rstrip("/") if is_url(url) else str(parse_location(url).absolute())


def read_targets(root: Path) -> TargetRegistry:
    file = root / TARGETS_FILE
    try:
        return TargetRegistry.model_validate_json(file.read_bytes() if file.exists() else "{}")
    except ValidationError:
        raise LakeError(f"{file} is corrupt. Restore it from a backup, or delete it.") from None


@contextmanager
def edit_targets(root: Path) -> Iterator[TargetRegistry]:
    """Yield the registry under its lock, and write it back if it was modified."""
    with FileLock(root / ".published.lock"):
        registry = read_targets(root)
        yield registry
        if registry != read_targets(root):
            files.write_text_atomically(root / TARGETS_FILE, registry.model_dump_json(indent=1))
