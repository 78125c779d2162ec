"""Assign guests to variants by a hash, so that every process agrees without shared state."""

from bisect import bisect_right
from collections.abc import Iterable
from hashlib import sha256
from itertools import accumulate

from revue_core.common.errors import SettingsError
from revue_core.data.ids import Id
from revue_core.model.experiment_settings import ExperimentSettings

# 48 bits are exact in a double, so SQL and JavaScript can reproduce the assignment.
HASH_BYTES = 6


def assign_variants(experiment: ExperimentSettings, guests: Iterable[Id]) -> list[str]:
    """Return the name of each guest's variant.

    The SHA-256 of `NAME:GUEST` gives a number in [0, 1). The variants divide that interval by
    weight, in the order of their names.

    Args:
        experiment: The experiment's settings.
        guests: Guest ids. The integer 7 and the string "7" are the same id.

    Raises:
        SettingsError: `experiment.name` is not set.
    """
    if not experiment.name:
        raise SettingsError("No experiment is running: experiment.name is not set.")
    names = list(experiment.fractions)
    upper_bounds = [bound * 256**HASH_BYTES for bound in accumulate(experiment.fractions.values())]
    upper_bounds.pop()  # The last one may be rounded below the largest hash.
    keys = (f"{experiment.name}:{str(guest).strip()}".encode() for guest in guests)
    hashes = (int.from_bytes(sha256(key).digest()[:HASH_BYTES]) for key in keys)
    return [names[bisect_right(upper_bounds, value)] for value in hashes]
