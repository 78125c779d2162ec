"""Track the directories outside the lake in which distributed training writes guests' stays.

`revue forget` may run with a different TMPDIR, and a killed run's settings are never persisted.
"""

import tempfile
from pathlib import Path

from revue_core.common.files import write_text_atomically
from revue_core.common.temporary import remove_abandoned_directories
from revue_core.lake.layout import Lake
from revue_core.training.settings import ComputeSettings

JOB_PARENTS_FILE = ".job-parents"


def record_job_parent(lake: Lake, compute: ComputeSettings) -> None:
    """Record the parent of the job directories, if `compute` uses multiple processes or nodes."""
    if compute.processes > 1 or compute.other_nodes:
        parent = Path(compute.shared_folder or tempfile.gettempdir()).resolve()
        parents = sorted({*_read_job_parents(lake), str(parent)})
        write_text_atomically(_get_record_path(lake), "\n".join(parents))


def remove_abandoned_jobs(lake: Lake) -> None:
    """Delete the job directories of killed processes, under the recorded parents and TMPDIR."""
    for parent in [*_read_job_parents(lake), None]:
        remove_abandoned_directories(parent)


def _get_record_path(lake: Lake) -> Path:
    """Return the path in the market's directory, also if `lake` is a trial."""
    return Lake(lake.root, lake.market).directory / JOB_PARENTS_FILE


def _read_job_parents(lake: Lake) -> list[str]:
    path = _get_record_path(lake)
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []
