"""Print results as Markdown tables, for the docs."""

import polars as pl


def print_table(title: str, table: pl.DataFrame, decimals: int = 3) -> None:
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=100,
        float_precision=decimals,
        thousands_separator=",",
    ):
        print(f"\n{title}\n\n{table}", flush=True)
