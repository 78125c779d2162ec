"""Analyse an experiment from a lake's impression log and bookings."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from revue_core.common.errors import LakeError, SettingsError
from revue_core.data.bookings import concat_bookings
from revue_core.experiments.analysis import analyse_experiment
from revue_core.experiments.impression_files import read_exposures
from revue_core.experiments.results import ExperimentResult
from revue_core.lake.experiment_records import read_experiment_records
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import RunOptions
from revue_core.lake.stored_history import load_history


def report_experiment(
    lake: str | Path, name: str, *, market: str | None = None, config: str | Path | None = None
) -> ExperimentResult:
    """Report each variant's outcome, as `revue experiment` does. Nothing is written.

    Args:
        lake: The lake's directory.
        name: The experiment's name. Before it has started, the report has only the forecast.
        market: Use only this market's exposures and bookings. By default, those of all markets
            that have run the experiment.
        config: The settings file of an experiment that has not started, to forecast what it can
            detect. By default, it is looked up in the lake's settings.

    Raises:
        LakeError: The lake has no such experiment.
        SettingsError: `config` is invalid, or has no such experiment.
    """
    root = Lake(lake).root
    if not Lake(root).exists():
        raise LakeError(f"There is no lake in {root}.")
    markets = [Lake.open_market(root, market)] if market else list_market_lakes(root)
    records = {
        market_lake: record
        for market_lake in markets
        if (record := read_experiment_records(market_lake).get(name))
    }
    if not records:
        options = RunOptions(config=str(config) if config else None)
        return _forecast_planned_experiment(markets, options, name, market)
    end_days = [record.ended for record in records.values() if record.ended]
    return analyse_experiment(
        next(iter(records.values())).settings,
        read_exposures(root, name, market),
        _load_bookings(list(records)),
        market=market,
        ended=max(end_days) if len(end_days) == len(records) else None,
    )


def _forecast_planned_experiment(
    markets: Sequence[Lake], options: RunOptions, name: str, market: str | None
) -> ExperimentResult:
    planned = {
        market_lake: settings
        for market_lake in markets
        if (settings := RunConfig(market_lake, options).settings).experiment.name == name
    }
    if options.config and not planned:
        raise SettingsError(f"{options.config} does not set experiment.name to {name[:60]!r}.")
    if not planned:
        names = sorted(
            {key for market_lake in markets for key in read_experiment_records(market_lake)}
        )
        raise LakeError(
            f"There is no experiment {name[:60]!r}. The lake's experiments: "
            f"{', '.join(names) or 'none'}."
        )
    settings = next(iter(planned.values()))
    min_stays = 2 if settings.export.guests == "returning" else 1
    bookings = _load_bookings(list(planned))
    return analyse_experiment(settings.experiment, [], bookings, market=market, min_stays=min_stays)


def _load_bookings(markets: Sequence[Lake]) -> pl.DataFrame:
    histories = filter(None, (load_history(market, synthetic=True) for market in markets))
    if not (frames := [history.bookings for history in histories]):
        raise LakeError("The lake has no bookings yet. Read them with `revue run --data SOURCE`.")
    return concat_bookings(*frames)
