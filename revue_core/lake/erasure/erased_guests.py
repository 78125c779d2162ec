"""The set of permanently erased guests, stored as keyed hashes of their ids."""

import hashlib
import secrets
from collections.abc import Iterable
from pathlib import Path

import polars as pl
from pydantic import Field, ValidationError

from revue_core.common.errors import LakeError
from revue_core.common.settings_group import SettingsGroup
from revue_core.data.ids import Id

ERASED_GUESTS_FILE = "forgotten.json"


class ErasedGuests(SettingsGroup):
    """Keyed hashes of guest ids, which allow a membership test but not reading the ids."""

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    hashes: tuple[str, ...] = ()

    def add_guests(self, ids: Iterable[Id]) -> ErasedGuests:
        """Return a copy that includes `ids`. The integer 7 and the string "7" are the same id."""
        new_hashes = {self.hash_id(guest) for guest in ids}
        return ErasedGuests(salt=self.salt, hashes=tuple(sorted({*self.hashes, *new_hashes})))

    def compute_mask(self, ids: pl.Series) -> pl.Series:
        """Whether each of `ids` is an erased guest."""
        string_ids, hashes = ids.cast(pl.String), set(self.hashes)
        distinct_ids = string_ids.drop_nulls().unique() if hashes else string_ids.clear()
        matches = [guest for guest in distinct_ids if self._hash_string(guest) in hashes]
        return string_ids.is_in(pl.Series(matches, dtype=pl.String).implode()).fill_null(False)

    def hash_id(self, guest: Id) -> str:
        """Hash a user-supplied id, after converting it to a string and stripping whitespace."""
        return self._hash_string(str(guest).strip())

    def _hash_string(self, guest: str) -> str:
        # Every guest of every source is hashed, so a slow hash would delay each run.
        return hashlib.blake2b(guest.encode(), key=self.salt.encode(), digest_size=16).hexdigest()


def read_erased_guests(root: Path) -> ErasedGuests:
    file = root / ERASED_GUESTS_FILE
    try:
        return ErasedGuests.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return ErasedGuests()
    except ValidationError:
        raise LakeError(f"{file} is corrupt. Restore it to exclude erased guests.") from None
