"""Read the selected columns of an xlsx workbook as text."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple
from zipfile import ZipFile

import polars as pl
import polars.selectors as cs

from revue_core.common.errors import SourceError
from revue_core.ingest.contract import HEADER_SEARCH_LINES, LINE, ColumnSelector
from revue_core.ingest.decoding import read_blocks
from revue_core.ingest.frame_reader import create_format_error, read_frame
from revue_core.ingest.settings import FileSettings
from revue_core.ingest.source_files import InputFile

if TYPE_CHECKING:
    from fastexcel import ExcelReader

# An integer beyond a float's precision, or a decimal that could be read as thousands.
AMBIGUOUS_NUMBER_PATTERN = r"^\d{16,}$|^-?\d+\.\d{3}$"


class _SheetHeader(NamedTuple):
    sheet_name: str
    row_index: int
    names: list[str]


def read_workbook(
    path: InputFile, selector: ColumnSelector, settings: FileSettings
) -> Iterator[pl.DataFrame]:
    """Yield batches as `read_csv` does, from the one visible sheet that has the table's columns."""
    import fastexcel

    content = b"".join(read_blocks(path, settings.remove_row_limit()))
    byte_count = sum(member.file_size for member in ZipFile(BytesIO(content)).infolist())
    settings.check_size(path, byte_count, row_count=0)
    try:
        workbook = fastexcel.read_excel(content)
        header = _select_sheet(list(_find_headers(workbook, selector)), selector, path)
        cells = _load_cells(workbook, header)
    except fastexcel.FastExcelError as error:
        raise create_format_error(path, "xlsx", error) from None
    column_indices = selector.locate_columns(header.names, False)
    selector = selector._replace(locate_columns=lambda *_: column_indices)
    for batch in read_frame(cells, str(path), selector, settings):
        yield batch.with_columns(pl.col(LINE) + header.row_index + 1)


def _load_cells(workbook: ExcelReader, header: _SheetHeader) -> pl.DataFrame:
    """Return the rows below `header`. A column of several types is text."""
    load_sheet = partial(
        workbook.load_sheet, header.sheet_name, header_row=None, skip_rows=header.row_index + 1
    )
    cells = load_sheet(schema_sample_rows=None).to_polars()
    is_ambiguous = {
        column.name: column.str.contains(AMBIGUOUS_NUMBER_PATTERN)
        for column in cells.select(cs.string())
    }
    if not any(mask.any() for mask in is_ambiguous.values()):
        return cells
    # Only a numeric cell converts to a Boolean. `frame_reader` explains the suffix.
    flags = load_sheet(dtypes="boolean").to_polars()
    return cells.with_columns(
        pl.when(mask & flags[name].is_not_null())
        .then(pl.col(name).str.replace(r"^(\d+)$", "${1}.0") + "e0")
        .otherwise(name)
        for name, mask in is_ambiguous.items()
    )


def _find_headers(workbook: ExcelReader, selector: ColumnSelector) -> Iterator[_SheetHeader]:
    for name in workbook.sheet_names:
        sheet = workbook.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=HEADER_SEARCH_LINES, dtypes="string"
        )
        rows = sheet.to_polars().fill_null("").rows()
        if rows and sheet.visible == "visible":
            candidates = (_SheetHeader(name, index, list(row)) for index, row in enumerate(rows))
            yield max(candidates, key=lambda header: selector.score_header(header.names))


def _select_sheet(
    headers: list[_SheetHeader], selector: ColumnSelector, path: InputFile
) -> _SheetHeader:
    matches, errors = [], []
    for header in sorted(headers, key=lambda header: selector.score_header(header.names)):
        try:
            selector.locate_columns(header.names, False)
            matches.append(header)
        except SourceError as error:
            errors.append(error)
    if not matches:
        raise errors[-1] if errors else SourceError(f"{path} is empty.")
    if len(matches) > 1:
        raise SourceError(
            f"{path} has the table's columns in the sheets "
            f"{' and '.join(header.sheet_name for header in matches)}. Save each as a part file, "
            "or hide all but one."
        )
    return matches[0]
