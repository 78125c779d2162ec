"""The docs' code blocks run. The Python blocks use the lake that the tutorial builds."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path
from types import ModuleType, SimpleNamespace

import dagster as dg
import polars as pl
import pytest
import yaml

import revue_assets
from revue_assets.cli import build_parser, main
from revue_core import Recommender, Settings
from revue_core.settings_file import apply_overrides, load_settings, parse_assignments
from tests.docs.markdown_pages import (
    PAGES,
    ROOT,
    get_page_name,
    list_code_blocks,
    list_shell_commands,
)
from tests.server.server_process import start_server

TUTORIAL = ROOT / "docs" / "tutorial.md"
# By file name, the blocks that cannot run here, with the reason. Only their syntax is checked.
NON_RUNNABLE_BLOCKS = {
    "cluster.py": "needs dagster-celery, which is not a dependency",
    "cluster.yaml": "needs dagster-celery and a broker",
    ".github/workflows/retrain.yml": "needs GitHub Actions",
}


def select_pages(language):
    return [page for page in PAGES if list_code_blocks(page, language)]


def write_test_settings(block, tiny_models):
    """Write the tutorial's settings file, with tiny text models and short training added."""
    embedding_directory, sentiment_directory = tiny_models
    settings = yaml.safe_load(block.source) | {
        "embedding": {"model": str(embedding_directory)},
        "sentiment": {"model": str(sentiment_directory), "sample_size": 40},
        "scoring": {"workers": 1},
        "towers": {"min_steps": 10, "max_trips": 400},
        "triplets": {"hard_negatives": 20, "max_trips": 400},
        "ranker": {"min_steps": 5},
    }
    Path(block.file_name).write_text(yaml.safe_dump(settings))


def run_shell_commands(commands):
    """Run `commands` in order, and return the standard output of each.

    `revue` runs in this process, which has already imported torch. `revue serve` runs in the
    background until the last command ends, on a free port that replaces 8000.
    """
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path, "PYTHONPATH": str(ROOT), "no_proxy": "*"}
    outputs = {}
    server_address = "unstarted-server.invalid"
    with ExitStack() as stack:
        for command in commands:
            program, *arguments = shlex.split(command, comments=True)
            if program == "revue" and arguments[0] == "serve":
                client = stack.enter_context(start_server("data_lake", *arguments[1:]))
                server_address = f"127.0.0.1:{client.base_url.port}"
            elif program == "revue":
                with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as stdout:
                    assert main(arguments) == 0, command
                stdout.seek(0)
                outputs[command] = stdout.read()
            else:
                script = command.replace("localhost:8000", server_address)
                outputs[command] = subprocess.check_output(
                    script, shell=True, env=environment, text=True
                )
    return outputs


@pytest.fixture(scope="module", autouse=True)
def isolated_environment():
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("REVUE_LAKE", "REVUE_DATA", "DAGSTER_HOME"):
            monkeypatch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, tiny_models):
    """The `directory` in which the tutorial's commands ran, and their `outputs`."""
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    directory = tmp_path_factory.mktemp("tutorial")
    with chdir(directory):
        (settings_block,) = list_code_blocks(TUTORIAL, "yaml")
        write_test_settings(settings_block, tiny_models)
        outputs = run_shell_commands(list_shell_commands(TUTORIAL))
    return SimpleNamespace(directory=directory, outputs=outputs)


def test_tutorial_serves_the_list_that_the_command_printed(tutorial):
    def get_output(prefix):
        return next(text for line, text in tutorial.outputs.items() if line.startswith(prefix))

    results = json.loads(get_output("curl"))["results"]
    assert [result["source"] for result in results] == ["personal"] * 5
    printed_ids = re.findall(r"PL-\d+", get_output("revue recommend"))
    assert [result["listing_id"] for result in results] == list(dict.fromkeys(printed_ids))


def test_tutorial_export_follows_its_rules(tutorial):
    lake = tutorial.directory / "data_lake"
    export = pl.read_csv(lake / "recommendations.csv")
    assert export["rank"].max() == 6
    assert export["listing_id"].unique_counts().max() <= 0.2 * export["guest_id"].n_unique()
    assert Recommender.open(lake).release.startswith("0001")


@pytest.mark.parametrize("page", select_pages("python"), ids=get_page_name)
def test_python_blocks_run(page, tutorial, monkeypatch):
    """A block with a file name is a module. The other blocks of a page share one namespace."""
    monkeypatch.chdir(tutorial.directory)
    page_namespace = {}
    for block in list_code_blocks(page, "python"):
        code = compile(block.source, get_page_name(page), "exec")
        if block.file_name in NON_RUNNABLE_BLOCKS:
            continue
        if not block.file_name:
            exec(code, page_namespace)
            continue
        module = ModuleType(Path(block.file_name).stem)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(code, vars(module))
        if hasattr(module, "defs"):
            dg.Definitions.validate_loadable(module.defs)


@pytest.mark.parametrize("page", select_pages("yaml"), ids=get_page_name)
def test_yaml_blocks_validate(page, tmp_path):
    for block in list_code_blocks(page, "yaml"):
        content = yaml.safe_load(block.source)
        if block.file_name == "launchpad.yaml":
            dg.validate_run_config(revue_assets.defs.resolve_job_def("retrain"), content)
        elif block.file_name not in NON_RUNNABLE_BLOCKS:
            (tmp_path / "settings.yaml").write_text(block.source)
            load_settings(file=tmp_path / "settings.yaml")


@pytest.mark.parametrize("page", select_pages("sh"), ids=get_page_name)
def test_revue_commands_parse(page):
    parser = build_parser()
    for command in list_shell_commands(page):
        words = shlex.split(command.partition(" > ")[0], comments=True)
        if "revue" in words and words[0] != "podman":
            options = parser.parse_args(words[words.index("revue") + 1 :])
            overrides = parse_assignments(getattr(options, "set", None) or ())
            apply_overrides(Settings(), overrides, command)


def test_non_runnable_blocks_exist():
    file_names = {block.file_name for page in PAGES for block in list_code_blocks(page)}
    assert set(NON_RUNNABLE_BLOCKS) <= file_names
