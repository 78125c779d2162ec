"""The input through which a user-defined asset, partitioned or not, replaces a table's files."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from revue_assets.asset_names import UPSTREAM_INPUT
from revue_core.common.errors import SourceError
from revue_core.data.columns import MARKET
from revue_core.ingest.contract import get_name_key

DIMENSION_SEPARATOR = "|"


def build_upstream_input(key: dg.AssetKey) -> dg.AssetIn:
    """Return an input that loads every materialised partition of the asset `key`."""
    # Dagster's default would look for a day's partition under the name of the market.
    return dg.AssetIn(
        key, metadata={"allow_missing_partitions": True}, partition_mapping=dg.AllPartitionMapping()
    )


def get_upstream_table(inputs: Mapping[str, Any]) -> Any:
    """Return the upstream frame or partitions in `inputs`, less the partitions of other markets."""
    context, table = dg.AssetExecutionContext.get(), inputs.get(UPSTREAM_INPUT)
    if table is None or not context.has_partition_key:
        return table
    asset_key = context.asset_key_for_input(UPSTREAM_INPUT)
    market_partitions = context.assets_def.partitions_def
    if not (market_partitions and context.job_def.asset_layer.get(asset_key).partitions_def):
        return table
    other_markets = {*market_partitions.get_partition_keys()} - {context.partition_key}
    other_keys = {
        key
        for key in context.asset_partition_keys_for_input(UPSTREAM_INPUT)
        if other_markets.intersection(key.split(DIMENSION_SEPARATOR))
    }
    if isinstance(table, Mapping):
        return {key: frame for key, frame in table.items() if key not in other_keys}
    if other_keys:
        names = getattr(table, "column_names", None) or table.columns
        if MARKET not in map(get_name_key, map(str, names)):
            raise SourceError(
                f"The IO manager of {asset_key.to_user_string()} loads the partitions of all "
                f"markets as one frame, so it needs a column named {MARKET}."
            )
    return table
