"""The IO manager that stores assets in the lake, for built-in and user-defined consumers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dagster as dg
import polars as pl

from revue_assets.resources import DEFAULTS_KEY, LakeResource, convert_errors_to_failure
from revue_core.lake.asset_store import AssetRecord
from revue_core.lake.market_export import read_export
from revue_core.lake.market_run import MarketRun
from revue_core.serving.settings import ExportSettings

IO_MANAGER_KEY = "revue_io_manager"
FRAME_CONVERTER_BY_LIBRARY: dict[str, Callable[[pl.DataFrame], Any]] = {
    "polars": lambda rows: rows,
    "pandas": pl.DataFrame.to_pandas,
    "pyarrow": pl.DataFrame.to_arrow,
}


@dataclass(frozen=True)
class PublishedRelease:
    """A reference to a release in the lake, by `name`. Load it with `Recommender.open`."""

    name: str


@dataclass(frozen=True)
class ExportReference:
    """A reference to the export file, since a rollback rewrites it outside Dagster."""

    release: str
    settings: ExportSettings


@dataclass(frozen=True)
class VersionedValue:
    """A step's output with its `AssetRecord`. Downstream assets load only `value`."""

    value: Any
    record: AssetRecord
    consumer_count: int
    """The number of steps in this run that will load the value."""


class LakeIOManager(dg.IOManager):
    """Stores assets in the lake, and loads a table as its annotated type: Polars, pandas, Arrow."""

    def __init__(self, lake: LakeResource):
        self._lake = lake

    def handle_output(self, context: dg.OutputContext, obj: VersionedValue) -> None:
        name = context.asset_key.path[-1]
        market = context.asset_partition_key if context.has_asset_partitions else None
        with convert_errors_to_failure():
            run = self._lake.open_run(context.definition_metadata, market)
            directory = run.store.save(name, obj.value, obj.record, obj.consumer_count)
        if "path" not in (context.output_metadata or {}):
            context.add_output_metadata({"path": dg.MetadataValue.path(directory)})

    def load_input(self, context: dg.InputContext) -> Any:
        """Load an asset. Several partitions load as a dict, or a frame with a `market` column."""
        assert context.upstream_output
        name, metadata = context.asset_key.path[-1], context.upstream_output.definition_metadata
        input_type = context.dagster_type.typing_type
        markets = context.asset_partition_keys if context.has_asset_partitions else []
        with convert_errors_to_failure():
            if not markets or (context.has_partition_key and len(markets) == 1):
                run = self._lake.open_run(metadata, next(iter(markets), None))
                return _convert_to_type(_load_value(run, name), input_type)
            runs = (self._lake.build_run(metadata[DEFAULTS_KEY], market) for market in markets)
            values = {
                run.lake.market: _load_value(run, name)
                for run in runs
                if run.store.read_record(name)
            }
        if _get_library_name(input_type) not in FRAME_CONVERTER_BY_LIBRARY:
            return values
        frames = (
            _get_rows(value).with_columns(market=pl.lit(market)) for market, value in values.items()
        )
        return _convert_to_type(pl.concat(frames, how="diagonal_relaxed"), input_type)


def _load_value(run: MarketRun, asset: str) -> Any:
    value = run.store.load(asset)
    if isinstance(value, ExportReference):
        return read_export(run.lake.directory / value.settings.file_name)
    return value


def _convert_to_type(value: Any, input_type: Any) -> Any:
    convert = FRAME_CONVERTER_BY_LIBRARY.get(_get_library_name(input_type))
    return convert(_get_rows(value)) if convert else value


def _get_library_name(input_type: Any) -> str:
    return getattr(input_type, "__module__", "").partition(".")[0]


def _get_rows(value: Any) -> pl.DataFrame:
    return value if isinstance(value, pl.DataFrame) else value.rows


@dg.io_manager(required_resource_keys={"lake"}, description=LakeIOManager.__doc__)
def build_io_manager(context: dg.InitResourceContext) -> LakeIOManager:
    return LakeIOManager(context.resources.lake)
