"""Find the files of each table in a source directory."""

import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from revue_core.common.errors import SourceError
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import DEFAULT_SETTINGS, INCREMENT_ADVICE, ReadingSettings
from revue_core.ingest.decoding import open_decompressed, read_blocks
from revue_core.ingest.settings import SettingRequiredError
from revue_core.ingest.source_files import (
    SUFFIXES_PATTERN,
    SourceFile,
    get_natural_sort_key,
    list_entries,
    list_files_below,
    parse_directory,
)

REQUIRED_TABLES = ("listings", "reviews")
_FORMAT_SUFFIX = r"(\.(snappy|zstd|gz))?\.(csv|tsv|txt|parquet|jsonl|ndjson|json|xlsx)"
_COMPRESSION_SUFFIX = r"\.(gz|zst|zstd|bz2|xz|zip)"
DATA_SUFFIX_PATTERN = rf"{_FORMAT_SUFFIX}({_COMPRESSION_SUFFIX})?|{_COMPRESSION_SUFFIX}"
# For example `_000000000001`, `-2025-06-01T10`, `.part2` or `-00000-of-00003`.
PART_NUMBER_PATTERN = r"(?:(?:[-_. ]|part|shard|chunk|page|of|t|q|w)*+[0-9]++)+z?"
TABLE_WORD_PATTERN = re.compile(r"(?i)listing|review|booking|reservation|event|calendar|^part\W?\d")
YEAR_PATTERN = re.compile(r"(?<![0-9])(19|20)[0-9]{2}|[0-9]-[0-9]+-[0-9]")
# Writers' markers and staging directories, unfinished downloads, backups and documentation.
AUXILIARY_FILE_PATTERN = re.compile(
    r"(?i)(^|/)(\.|~\$|_(?![^/]*=))|(^|/)(readme|license|schema|metadata)(\.\w+)?$"
    r"|manifest(\.\w+)?$|(\$folder\$|~|thumbs\.db|desktop\.ini)$"
    r"|\.(bak|tmp|part|partial|crdownload|inprogress|lock|done|crc|md5|sha\d+|metadata|log|md"
    r"|ya?ml|toml|py|ipynb|sql|sh|pdf|png|jpe?g|svg|html|geojson)$"
)
# These formats keep deleted rows in their data files, and list the current files in a log.
TRANSACTION_LOG_PATTERN = re.compile(r"/(_delta_log/|\.hoodie/|metadata/.*\.metadata\.json)")
# Inside Airbnb's summary files have the same stems as its detailed files.
SUMMARY_HEADER_PATTERN = re.compile(
    rb"listing_id,date\r?\n|id,name,host_id,.*neighbourhood_group,neighbourhood,"
)


@dataclass(frozen=True)
class TableFiles:
    """The files that hold one table."""

    name: str
    """The file, directory or glob, relative to the source's directory."""
    parts: list[SourceFile]
    """One or more files, in natural order. A later part has the later version of a row."""
    unread_names: list[str] = field(default_factory=list)
    """The source's entries that are named like a table or a part, and are not read."""

    def __str__(self) -> str:
        return str(self.parts[0].directory / self.name)

    def compute_version(self) -> str:
        """Return a hash of all parts in order. Writers randomise the names, so it excludes them."""
        if len(self.parts) == 1 and not self.parts[0].partition_values:
            return self.parts[0].compute_version()
        versions = [(part.partition_values, part.compute_version()) for part in self.parts]
        return hashlib.sha256(json.dumps(versions).encode()).hexdigest()


def is_directory_source(source: object) -> bool:
    """Return whether `source` is a directory's path or URL, as opposed to frames."""
    return isinstance(source, str) or hasattr(type(source), "iterdir")


@contextmanager
def suggest_inspection(source: object) -> Iterator[None]:
    """Add the `revue inspect` command for `source`, unless it is frames, to a `SourceError`."""
    try:
        yield
    except SourceError as error:
        # A URL with a login or a query is rejected, and must not be quoted.
        if is_directory_source(source) and not re.search("://.*[@?]", str(source)):
            command = f"revue inspect {shlex.quote(str(source))}"
            error.args = (f"{error} `{command}` shows how the source is read.",)
        raise


def compute_snapshot_versions(directory: Path | str, settings: ReadingSettings) -> list[str]:
    """Return the versions of the listings and the reviews in `directory`."""
    return [
        find_table_file(directory, table, settings).compute_version() for table in REQUIRED_TABLES
    ]


def find_table_file(
    directory: Path | str, table: str, settings: ReadingSettings = DEFAULT_SETTINGS
) -> TableFiles:
    """Return the result of `find_table`, or raise if `directory` lacks `table`."""
    if files := find_table(directory, table, settings):
        return files
    message = f"{directory} has no {table}.csv.gz, {table}.csv, {table}.parquet or {table}/."
    if candidates := list_unmatched_entries(directory, settings):
        message += f" If it is one of {', '.join(candidates[:20])}, "
        message += f"name it in reading.files.{table}."
    elif _SourceDirectory(parse_directory(directory)).names:
        message += f" {INCREMENT_ADVICE}"
    raise SettingRequiredError(message, {"files": {table: "ITS_FILE_DIRECTORY_OR_GLOB"}})


def has_table(source: object, table: str, settings: ReadingSettings) -> bool:
    """Return whether `source` (a directory, frames or None) provides the optional `table`."""
    if is_directory_source(source):
        return find_table(str(source), table, settings) is not None
    return source is not None


def find_table(
    directory: Path | str, table: str, settings: ReadingSettings = DEFAULT_SETTINGS
) -> TableFiles | None:
    """Return the files of `table`, or None if there are none. Names match in any letter case.

    Raises:
        SourceError: If `directory` cannot be listed, `reading.files` names nothing in it, or it
            is ambiguous which files hold the table.
    """
    if settings.files.get(table, table) is None:
        return None
    root = _SourceDirectory(parse_directory(directory))
    similar_names = root.list_similar_names(table, settings)
    if pattern := settings.files.get(table):
        name, files = pattern, root.match_files(pattern)
        if not files and not settings.is_incremental:
            raise SourceError(f"{directory} has no {pattern}, named in reading.files.")
        read_names = {file.name.partition("/")[0] for file in files}
        unread_names = [name for name in similar_names if name not in read_names]
    elif names := _select_default_names(root, table, similar_names, settings):
        name = names[0] if len(names) == 1 else _format_glob(names)
        files, unread_names = [file for name in names for file in root.expand_entry(name)], []
    else:
        return None
    if table == "reviews":  # The one table that every run reads.
        unread_names += filter(TABLE_WORD_PATTERN.search, root.list_unmatched_names(settings))
    parts = _select_parts(files, table, settings)
    if len(parts) == 1 and "/" not in parts[0].name:
        name = parts[0].name
    return TableFiles(name, parts, unread_names) if parts else None


def list_unmatched_entries(directory: Path | str, settings: ReadingSettings) -> list[str]:
    """Return the data files and subdirectories of `directory` whose names match no table."""
    return _SourceDirectory(parse_directory(directory)).list_unmatched_names(settings)


def find_dated_snapshots(
    directory: Path | str, settings: ReadingSettings = DEFAULT_SETTINGS
) -> list[Path]:
    """Return the subdirectories with a YYYY-MM-DD in their names, oldest first.

    Return only `directory` if it is a snapshot itself, or has no such subdirectory.
    """
    root = _SourceDirectory(parse_directory(directory))
    if any(
        _is_configured(name, [pattern])
        if (pattern := settings.files.get(table))
        else root.match_default_name(table, name)
        for table in (TABLE_SCHEMAS if settings.is_incremental else ["listings"])
        for name in root.names
    ):
        return [root.path]
    snapshots = []
    for name in root.subdirectories.intersection(root.names):
        if date_match := re.search(r"\d{4}-\d\d-\d\d", name):
            path = root.path / name
            snapshots.append(
                (date_match[0], name, path / "data" if (path / "data").is_dir() else path)
            )
    return [path for _, _, path in sorted(snapshots)] or [root.path]


class _SourceDirectory:
    """The top-level entries of a source. A subdirectory is listed only if a table needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files, subdirectories = list_entries(path)
        self.files = {file.name: file for file in files}
        self.subdirectories = set(subdirectories)
        self.all_names = sorted([*self.files, *subdirectories], key=get_natural_sort_key)
        self.names = [name for name in self.all_names if not AUXILIARY_FILE_PATTERN.search(name)]

    def list_similar_names(self, table: str, settings: ReadingSettings) -> list[str]:
        """Return the entries that start with the name of `table`, unless another table has them."""
        other_patterns = [pattern for name, pattern in settings.files.items() if name != table]
        name_pattern = re.compile(f"(?i){_get_stem_pattern(table)}(?![a-z])")
        return [
            name
            for name in self.names
            if name_pattern.match(name) and not _is_configured(name, other_patterns)
        ]

    def list_unmatched_names(self, settings: ReadingSettings) -> list[str]:
        """Return the data files and subdirectories whose names match no table."""
        matched_names = {
            name for table in TABLE_SCHEMAS for name in self.list_similar_names(table, settings)
        }
        return [
            name
            for name in self.names
            if name not in matched_names and not _is_configured(name, [*settings.files.values()])
            if name in self.subdirectories or re.search(f"(?i)({DATA_SUFFIX_PATTERN})$", name)
        ]

    def match_default_name(self, table: str, name: str) -> re.Match[str] | None:
        """Match the groups `stem` and `number`, if the entry `name` is read without a setting."""
        suffix = f"({DATA_SUFFIX_PATTERN}){'?' if name in self.subdirectories else ''}"
        return re.fullmatch(
            f"(?i)(?P<stem>{_get_stem_pattern(table)})(?P<number>{PART_NUMBER_PATTERN})?{suffix}",
            name,
        )

    def expand_entry(self, name: str) -> list[SourceFile]:
        """Return the file `name`, or the data files in the directory `name`."""
        if name in self.files:
            return [self.files[name]]
        return [file for file in self._list_files_below(name) if _is_data_file(file, name)]

    def match_files(self, pattern: str) -> list[SourceFile]:
        """Return the files that `pattern` matches, and the data files of matching directories."""
        pattern = pattern.rstrip("/")
        if pattern in self.all_names:
            return self.expand_entry(pattern)
        # Descend to the last directory without a wildcard, to list no unrelated table.
        prefix = re.sub(r"/?[^/]*([*?\[].*)?$", "", pattern, count=1)
        names = [name for name in self.names if _is_configured(name, [pattern])]
        files = [self.files[name] for name in names if name in self.files]
        is_prefix_listable = "/" in prefix and (self.path / prefix).is_dir()
        for name in [prefix] if is_prefix_listable else self.subdirectories.intersection(names):
            files += [file for file in self._list_files_below(name) if _is_data_file(file, prefix)]
        return [
            file
            for file in files
            if _match_glob(file.name, pattern) or _match_glob(file.name, f"{pattern}/**")
        ]

    def _list_files_below(self, name: str) -> list[SourceFile]:
        files = list_files_below(self.path, name)
        if any(TRANSACTION_LOG_PATTERN.search(file.name) for file in files):
            raise SourceError(
                f"{self.path / name} holds a Delta, Iceberg or Hudi table, whose files include "
                "deleted rows. Export it as Parquet, or load it in an upstream Dagster asset."
            )
        return files


def _get_stem_pattern(table: str) -> str:
    return "(?:reviews|bookings)" if table == "reviews" else table


def _match_glob(name: str, pattern: str) -> bool:
    is_literal_match = name.casefold() == pattern.casefold()
    return is_literal_match or PurePosixPath(name).full_match(pattern, case_sensitive=False)


def _is_configured(name: str, patterns: list[str | None]) -> bool:
    """Return whether the top-level entry `name` matches the first segment of any pattern."""
    return any(_match_glob(name, pattern.partition("/")[0]) for pattern in patterns if pattern)


def _is_data_file(file: SourceFile, parent_name: str) -> bool:
    # Spark writes a file of zero bytes for a CSV or JSON partition without rows.
    return file.size > 0 and not AUXILIARY_FILE_PATTERN.search(file.name[len(parent_name) :])


def _format_glob(names: list[str]) -> str:
    stem = re.split(r"[\W\d_]", names[0])[0]
    suffixes = {name.removeprefix(SUFFIXES_PATTERN.sub("", name)) for name in names}
    return f"{stem}*{suffixes.pop() if len(suffixes) == 1 else ''}"


def _select_default_names(
    root: _SourceDirectory, table: str, similar_names: list[str], settings: ReadingSettings
) -> list[str]:
    """Return the entries that hold `table`, and raise if any of `similar_names` may also do."""
    matches = {name: root.match_default_name(table, name) for name in similar_names}
    unnumbered_names = [name for name, match in matches.items() if match and not match["number"]]
    if len(matches) > 1:
        for name in [name for name, match in matches.items() if not match or not match["number"]]:
            if len(matches) > 1 and name in root.files and _is_summary_file(root.files[name]):
                del matches[name]
    unnumbered_names = [name for name in unnumbered_names if name in matches]
    for name in unnumbered_names[1:]:
        _require_same_content(root.files, root.path, unnumbered_names[0], name, table, settings)
        del matches[name]

    first_match = next(filter(None, matches.values()), None)
    read_names = [
        name
        for name, match in matches.items()
        if match and first_match and match["stem"].casefold() == first_match["stem"].casefold()
        # Beside an unnumbered file, one with a date may be either its backup or an increment.
        if not (unnumbered_names and YEAR_PATTERN.search(match["number"] or ""))
    ]
    if unread_names := sorted(matches.keys() - read_names):
        raise _create_unread_error(root.path, table, read_names, unread_names)
    return read_names


def _create_unread_error(
    directory: Path, table: str, read_names: list[str], unread_names: list[str]
) -> SourceError:
    message = f"{directory} has {', '.join(unread_names[:10])}, which may hold rows of {table}"
    if read_names:
        return SettingRequiredError(
            f"{message} besides {read_names[0]}. Set reading.files.{table} to the file, directory "
            f"or glob to read, such as '{_format_glob([*read_names, *unread_names])}' for all.",
            {"files": {table: "ITS_FILE_DIRECTORY_OR_GLOB"}},
        )
    message += (
        " and is not read. If it is CSV, Parquet, JSON Lines or xlsx, name it in "
        f"reading.files.{table}."
    )
    if table in REQUIRED_TABLES:
        return SettingRequiredError(message, {"files": {table: "ITS_FILE_DIRECTORY_OR_GLOB"}})
    return SettingRequiredError(
        f"{message} To ignore it, write reading: {{files: {{{table}: null}}}}",
        {"files": {table: None}},
    )


def _select_parts(
    files: list[SourceFile], table: str, settings: ReadingSettings
) -> list[SourceFile]:
    """Sort `files`, and keep one of the files whose names differ only by their suffixes."""
    files_by_name = {file.name: file for file in files if file.size or len(files) == 1}
    names_by_stem = defaultdict(list)
    for name in sorted(files_by_name, key=get_natural_sort_key):
        names_by_stem[re.sub(f"(?i)({DATA_SUFFIX_PATTERN})$", "", name)].append(name)
    for first_name, *other_names in names_by_stem.values():
        for name in other_names:
            _require_same_content(
                files_by_name, files[0].directory, first_name, name, table, settings
            )
    return [files_by_name[names[0]] for names in names_by_stem.values()]


def _require_same_content(
    files: dict[str, SourceFile],
    directory: Path,
    first_name: str,
    second_name: str,
    table: str,
    settings: ReadingSettings,
) -> None:
    """Raise unless both names are in `files`, and the two are equal after decompression."""
    if first_name in files and second_name in files:
        settings = settings.remove_row_limit()
        block_pairs = zip_longest(
            read_blocks(files[first_name], settings), read_blocks(files[second_name], settings)
        )
        if all(first_block == second_block for first_block, second_block in block_pairs):
            return
    raise SettingRequiredError(
        f"{directory} has both {first_name} and {second_name}, which differ. "
        f"Remove one, or name the correct one in reading.files.{table}.",
        {"files": {table: "ITS_FILE_DIRECTORY_OR_GLOB"}},
    )


def _is_summary_file(file: SourceFile) -> bool:
    with open_decompressed(file) as stream:
        return bool(SUMMARY_HEADER_PATTERN.match(stream.read(1024)))
