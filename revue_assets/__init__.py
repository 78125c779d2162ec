"""ReVue's Dagster assets and the `revue` command.

Exports are imported lazily, so that query commands do not import Dagster.
"""

import os
from importlib import import_module
from typing import Any

_MODULE_BY_EXPORT = {
    "build_definitions": "revue_assets.definitions",
    "compare": "revue_core.lake.trials",
    "defs": "revue_assets.definitions",
    "forget": "revue_assets.automation.forget",
    "promote": "revue_assets.automation.runs",
    "refresh": "revue_assets.automation.refresh_runs",
    "rollback": "revue_assets.automation.rollback",
    "run": "revue_assets.automation.runs",
}


def get_default_lake() -> str:
    """Return the default lake directory: `REVUE_LAKE`, else `data_lake`."""
    return os.environ.get("REVUE_LAKE") or "data_lake"


def __getattr__(name: str) -> Any:
    if name == "standalone":
        definitions = import_module(f"{__name__}.definitions")
        return definitions.definitions_on(import_module("dagster").in_process_executor)
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_EXPORT[name]), name)


def __dir__() -> list[str]:
    """List `standalone` for `dagster -m`. Unlike `defs`, it sets the executor of all runs."""
    return [*(name for name in _MODULE_BY_EXPORT if name != "defs"), "standalone"]
