"""Load the model that a `warm_start` setting names."""

from pathlib import Path

from revue_core.common.logs import log
from revue_core.model.model import Model
from revue_core.releases.loading import read_live_name, read_release


def load_warm_start_model(path: str | None, own_lake: Path | None = None) -> Model | None:
    """The model at `path`, or None if `path` is unset, or is `own_lake` and has no release yet."""
    if path is None or (Path(path).resolve() == own_lake and not read_live_name(Path(path))):
        return None
    model, manifest = read_release(Path(path).expanduser())
    log.info("Starting from the weights of release %s", manifest.name)
    return model
