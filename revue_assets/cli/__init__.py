"""The `revue` command. Each module registers subcommands, whose imports are lazy."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version

from revue_assets.cli import (
    experiment_command,
    inspect_command,
    query_commands,
    release_commands,
    run_commands,
    serve_command,
)
from revue_assets.cli.common_options import add_lake_options
from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.common.temporary import remove_abandoned_directories

INTERRUPTED_EXIT_CODE = 130
GC_THRESHOLD = 50_000


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each subcommand sets `run`, a function of the parsed arguments."""
    parser = argparse.ArgumentParser(
        prog="revue", description="Recommend new lodging listings to returning guests."
    )
    parser.add_argument("--version", action="version", version=f"revue {version('revue')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (
        run_commands,
        inspect_command,
        query_commands,
        release_commands,
        experiment_command,
        serve_command,
    ):
        module.register_commands(commands)
    for command in commands.choices.values():
        add_lake_options(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Results go to stdout, logs to stderr."""
    if arguments is None:  # Run as a program, so tune the GC: most objects come from imports.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
        if "OMP_WAIT_POLICY" not in os.environ:
            # OpenMP's default spin-wait makes training very slow under CPU contention.
            os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    options = build_parser().parse_args(arguments)
    try:
        with _log_progress():
            with suppress(OSError):  # A read-only container has no usable TMPDIR.
                remove_abandoned_directories()
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would raise again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RevueError, OSError) as error:
        print(f"revue: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"revue: this command needs {error.name}, which is not installed.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("revue: interrupted", file=sys.stderr)
        return INTERRUPTED_EXIT_CODE
    return 0


@contextmanager
def _log_progress() -> Iterator[None]:
    progress_handler, null_handler = logging.StreamHandler(sys.stderr), logging.NullHandler()
    log.addHandler(progress_handler)
    log.setLevel(logging.INFO)
    # With no root handler, libraries' tracebacks are printed and TorchRec duplicates each line.
    log.root.addHandler(null_handler)
    try:
        yield
    finally:
        log.removeHandler(progress_handler)
        log.root.removeHandler(null_handler)
