"""Each market's record of its experiments, which keeps their designs from changing under way."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from revue_core.common.errors import LakeError, SettingsError
from revue_core.common.files import write_text_atomically
from revue_core.common.logs import log
from revue_core.experiments.impression_files import (
    SERVER_FILE_PATTERN,
    get_export_pattern,
    list_log_files,
)
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.content_hash import hash_content
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import EXPERIMENTS_FILE, Lake
from revue_core.lake.stored_history import HISTORY_NAME
from revue_core.model.experiment_settings import ExperimentSettings


class ExperimentRecord(BaseModel, frozen=True):
    """An experiment that a market has published. The field names are the stored keys."""

    settings: ExperimentSettings
    ended: date | None = None
    """The day of the first release without it."""


_RECORDS_ADAPTER = TypeAdapter(dict[str, ExperimentRecord])


def read_experiment_records(lake: Lake) -> dict[str, ExperimentRecord]:
    """Return the market's experiments by name."""
    file = lake.directory / EXPERIMENTS_FILE
    try:
        return _RECORDS_ADAPTER.validate_json(file.read_bytes()) if file.exists() else {}
    except ValidationError:
        raise LakeError(f"{file} is corrupt. Restore it from a backup, or delete it.") from None


def check_experiment_weights(root: Path, experiment: ExperimentSettings) -> None:
    """Raise `SettingsError` if any market has published `experiment` with other weights."""
    for market in list_market_lakes(root) if experiment.name else []:
        if not (record := read_experiment_records(market).get(str(experiment.name))):
            continue
        old, new = record.settings.fractions, experiment.fractions
        if old.keys() != new.keys() or not all(math.isclose(old[key], new[key]) for key in old):
            location = f" in {market.market}" if market.market else ""
            raise SettingsError(
                f"The experiment {experiment.name} has started{location} with the weights "
                f"{_format_fractions(old)}. Changing them to {_format_fractions(new)} would move "
                "guests between variants. Restore experiment.variants, or start a new experiment "
                "with another experiment.name."
            )


def check_experiment_design(lake: Lake, experiment: ExperimentSettings) -> None:
    """Check the weights, and this market's models. Those differ by market, as release names do."""
    check_experiment_weights(lake.root, experiment)
    record = read_experiment_records(lake).get(experiment.name) if experiment.name else None
    for name, variant in record.settings.variants.items() if record else []:
        if experiment.variants[name].model != variant.model:
            raise SettingsError(
                f"The experiment {experiment.name} has started with the model {variant.model} for "
                f"{name}. Restore experiment.variants.{name}.model, or start a new experiment with "
                "another experiment.name."
            )


def record_experiment(lake: Lake, experiment: ExperimentSettings) -> None:
    """Record that `experiment` runs in the market, and that any other has ended."""
    stored_records = read_experiment_records(lake)
    today = datetime.now(UTC).date()
    records = {
        name: ExperimentRecord(settings=record.settings, ended=record.ended or today)
        for name, record in stored_records.items()
    }
    if experiment.name:
        records[experiment.name] = ExperimentRecord(settings=experiment)
    if records != stored_records:
        with FileLock(lake.root / ".experiments.lock"):  # Markets may run concurrently.
            check_experiment_design(lake, experiment)
            content = _RECORDS_ADAPTER.dump_json(records, indent=1).decode()
            write_text_atomically(lake.directory / EXPERIMENTS_FILE, content)


def warn_if_experiment_changes(lake: Lake, experiment: ExperimentSettings) -> None:
    """Warn if a rollback to a release with `experiment` interrupts or restarts an experiment."""
    with suppress(LakeError):  # A corrupt record must not prevent a rollback.
        for name, record in read_experiment_records(lake).items():
            if not record.ended and name != experiment.name:
                log.warning(
                    "This release lacks the experiment %s, whose holdouts and variants do not "
                    "apply until the next release.",
                    name,
                )
            elif record.ended and name == experiment.name:
                log.warning(
                    "This release has the ended experiment %s, whose holdouts and variants apply "
                    "again until the next release.",
                    name,
                )


def read_report_inputs(lake: Lake) -> dict[str, JsonValue]:
    """Return the versions of what a market's report reads. Other markets' exports are omitted."""
    history = AssetStore(lake.directory).read_record(HISTORY_NAME)
    paths = list_log_files(lake.root, SERVER_FILE_PATTERN, get_export_pattern(lake.market))
    sizes = []
    for path in paths:
        with suppress(FileNotFoundError):  # A server may delete an expired file.
            sizes.append((path.name, path.stat().st_size))
    history_version = history.version if history else None
    return {"the bookings": history_version, "the exposures": hash_content(sizes)}


def _format_fractions(fractions: dict[str, float]) -> str:
    return ", ".join(f"{name} {100 * fraction:.6g}%" for name, fraction in fractions.items())
