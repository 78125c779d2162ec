"""The per-lake Dagster instance of the `revue` command."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from urllib.parse import unquote

import dagster as dg
from dagster._core.instance.ref import InstanceRef

from revue_core.common.errors import LakeError
from revue_core.common.files import compute_checksum, write_text_atomically
from revue_core.lake.layout import Lake

# Checksums of earlier versions' default `dagster.yaml`. Any other content may be user-edited.
OUTDATED_CONFIG_CHECKSUMS = ("12a13ff0a0a9e4eb66d0b84683357e8ee0d44f453cd7551e778c13f00c3c10fe",)
# Dagster enables both by default if a user-edited `dagster.yaml` omits them.
INSTANCE_OVERRIDES = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}


@contextmanager
def open_instance(lake: Lake) -> Iterator[dg.DagsterInstance]:
    """Open the instance in `lake.dagster_home`, creating it if necessary."""
    from sqlalchemy.exc import DatabaseError

    # Dagster puts the path into a database URL unescaped, and would write outside the lake.
    if "?" in str(lake.root) or unquote(str(lake.root)) != str(lake.root):
        raise LakeError(
            f"Dagster cannot store its database in {lake.root}, whose path contains `?` or a "
            "percent escape such as `%20`. Rename that directory."
        )
    lake.create()
    config_file = lake.dagster_home / "dagster.yaml"
    if not config_file.exists() or compute_checksum(config_file) in OUTDATED_CONFIG_CHECKSUMS:
        write_text_atomically(
            config_file, files("revue_assets").joinpath(config_file.name).read_text("utf-8")
        )
    try:
        reference = InstanceRef.from_dir(str(lake.dagster_home), overrides=INSTANCE_OVERRIDES)
        with dg.DagsterInstance.from_ref(reference) as instance:
            yield instance
    except DatabaseError as error:
        raise LakeError(
            f"Dagster cannot store its database in {lake.dagster_home}: {error.orig}. Free some "
            "disk space, or delete that directory, which contains only the run history."
        ) from None


@contextmanager
def keep_databases_open() -> Iterator[None]:
    """Keep an idle connection to each SQLite file, which halves the time to log an event.

    Dagster reconnects per event, and SQLite checkpoints its WAL when the last connection closes.
    """
    from sqlalchemy import event
    from sqlalchemy.engine import Engine

    idle_connections: dict[str, sqlite3.Connection] = {}

    def open_idle_connection(connection: object, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            path = connection.execute("PRAGMA database_list").fetchone()[2]
            if path not in idle_connections:
                idle_connections[path] = sqlite3.connect(path, check_same_thread=False)
            # A connection opens the WAL on its first read.
            idle_connections[path].execute("PRAGMA schema_version").fetchall()

    event.listen(Engine, "connect", open_idle_connection)
    try:
        yield
    finally:
        event.remove(Engine, "connect", open_idle_connection)
        for connection in idle_connections.values():
            connection.close()
