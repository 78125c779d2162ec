"""Train on tables in PostgreSQL. Requires `psycopg`, and a connection URL in BOOKINGS_DATABASE."""

import os

import dagster as dg
import polars as pl
import psycopg

import revue_assets


def read_table(sql: str) -> pl.DataFrame:
    with psycopg.connect(os.environ["BOOKINGS_DATABASE"]) as connection:
        return pl.read_database(sql, connection, infer_schema_length=None)


@dg.asset
def homes() -> pl.DataFrame:
    return read_table("SELECT code AS listing_id, lat, lng, price FROM homes")


@dg.asset
def bookings() -> pl.DataFrame:
    return read_table("SELECT customer_id, home AS listing_id, check_in, status FROM bookings")


@dg.asset
def mailing(recommendations: pl.DataFrame) -> pl.DataFrame:
    """The top three listings of each guest."""
    return recommendations.filter(pl.col("rank") <= 3)


defs = dg.Definitions.merge(
    dg.Definitions(assets=[homes, bookings, mailing], executor=dg.in_process_executor),
    revue_assets.build_definitions(listings="homes", reviews="bookings"),
)
