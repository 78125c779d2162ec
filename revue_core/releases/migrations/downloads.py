"""Recognise ReVue's download directories, including those of format 1, which have no marker."""

import re
from pathlib import Path

from revue_core.ingest.download import MARKER_FILE

# Format 1 names end in a hash. A name that ends in a date or a timestamp is user-created.
FORMAT_1_NAME_PATTERN = re.compile(r"([A-Za-z0-9]*-){0,4}(?![012]\d{9})[0-9a-f]{10}")
FORMAT_1_FILE_NAMES = {"listings.csv.gz", "reviews.csv.gz"}


def is_download_directory(directory: Path) -> bool:
    """Whether ReVue downloaded `directory`, and so may modify or delete it."""
    if directory.is_symlink():
        return False
    return (directory / MARKER_FILE).is_file() or _is_format_1_download(directory)


def _is_format_1_download(directory: Path) -> bool:
    paths = list(directory.glob("[!.]*"))
    return (
        FORMAT_1_NAME_PATTERN.fullmatch(directory.name) is not None
        and bool(paths)
        and all(path.name in FORMAT_1_FILE_NAMES and not path.is_symlink() for path in paths)
    )
