"""Telemetry is disabled before its library is imported. No test imports one with it enabled."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from revue_assets.automation.instance import open_instance
from revue_core.lake.layout import Lake

TELEMETRY_VARIABLES = (
    "ORT_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_TELEMETRY",
    "DISABLE_SAFETENSORS_CONVERSION",
    "DAGSTER_DISABLE_TELEMETRY",
)
IMPORT_HOOK_SCRIPT = """
import json, os, sys

class ExitOnImport:
    def find_spec(self, name, path, target=None):
        if name in ("onnxruntime", "huggingface_hub", "transformers", "sentence_transformers"):
            print(json.dumps({variable: os.getenv(variable) for variable in sys.argv[1:]}))
            sys.stdout.flush()
            os._exit(0)

sys.meta_path.insert(0, ExitOnImport())
"""


@pytest.mark.parametrize(
    "code",
    [
        "from revue_core.text.runtime.onnx_model import OnnxModel; OnnxModel(b'', b'')",
        "import revue_core.text.runtime.torch_models",
        # A Dask or loky worker imports only the module of the function that it unpickles.
        "import revue_core.text.runtime.shard_execution, onnxruntime",
        "import revue_assets.cli, onnxruntime",
    ],
)
def test_telemetry_is_disabled_before_the_library_is_imported(code):
    environment = {
        name: value for name, value in os.environ.items() if name not in TELEMETRY_VARIABLES
    }
    command = [sys.executable, "-c", IMPORT_HOOK_SCRIPT + code, *TELEMETRY_VARIABLES]
    output = subprocess.check_output(command, env=environment)
    assert json.loads(output) == dict.fromkeys(TELEMETRY_VARIABLES, "1")


def test_an_edited_dagster_yaml_does_not_enable_telemetry(tmp_path):
    lake = Lake(tmp_path)
    lake.create()
    lake.dagster_home.mkdir(exist_ok=True)
    settings = {"python_logs": {"python_log_level": "ERROR"}}
    (lake.dagster_home / "dagster.yaml").write_text(yaml.safe_dump(settings))
    with open_instance(lake) as instance:
        assert (instance.telemetry_enabled, instance.nux_enabled) == (False, False)
        assert instance.python_log_level == "ERROR"
