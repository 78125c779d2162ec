"""A real PostgreSQL server for the duration of a test."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

_DEBIAN_BIN_PATHS = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
PG_CTL = shutil.which("pg_ctl", path=os.pathsep.join([os.environ["PATH"], *_DEBIAN_BIN_PATHS]))


@contextmanager
def start_postgres():
    """Yield the URL of a new server, which listens only on a Unix socket in a temp directory."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL cannot run as root.
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [PG_CTL, "-D", f"{directory}/data", "-s", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_pg_ctl("init", "-o", "--username=test --auth=trust --no-sync --encoding=UTF8")
        run_pg_ctl("start", "-o", f"-k {directory} -h '' -F")
        try:
            yield f"postgresql://test@/postgres?host={directory}"
        finally:
            run_pg_ctl("stop", "-m", "immediate")
