import shutil

import pytest

from revue_assets.assets.asset_loader import load_assets
from revue_assets.automation import code_version
from revue_assets.automation.code_version import compute_code_version, compute_user_code_version
from revue_assets.automation.staleness import compute_provenance, explain_staleness
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_config import RunConfig


@pytest.fixture
def edit_source(trained_lake, tmp_path, monkeypatch):
    """A function that edits a copy of the source and returns the stale assets of `trained_lake`."""
    for package in ("revue_core", "revue_assets"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(code_version.SOURCE_ROOT / package, tmp_path / package, ignore=ignore)
    monkeypatch.setattr(code_version, "SOURCE_ROOT", tmp_path)

    def replace_text(relative_path, old, new):
        path = tmp_path / "revue_core" / relative_path
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new, 1), encoding="utf-8")
        compute_code_version.cache_clear()
        run = MarketRun(RunConfig(Lake(trained_lake)))
        return {
            asset.key.path[-1]
            for asset in load_assets()
            if explain_staleness(asset.key.path[-1], run, compute_provenance(asset, run))
        }

    yield replace_text
    compute_code_version.cache_clear()


def test_comments_and_docstrings_make_nothing_stale(edit_source):
    assert not edit_source(
        "common/errors.py", "class RevueError", "# A comment\n\nclass RevueError"
    )
    assert not edit_source("common/errors.py", '"""', '"""Edited. ')


@pytest.mark.parametrize(
    ("relative_path", "old", "new", "expected"),
    [
        (
            "training/loop.py",
            "VALIDATION_BLOCK_COUNT = ",
            "VALIDATION_BLOCK_COUNT = 1 + ",
            {"two_tower", "ranker"},
        ),
        ("ranking/prior_pooling.py", "_EXAMPLE_COUNT = ", "_EXAMPLE_COUNT = 1 + ", {"ranker"}),
        ("evaluation/reporting/templates/report.css", "body", "main", {"release"}),
    ],
)
def test_changed_constant_or_template_makes_its_assets_stale(
    edit_source, relative_path, old, new, expected
):
    assert edit_source(relative_path, old, new) >= expected


def test_user_code_version_depends_on_code_but_not_comments(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    versions = []
    for source in ("class Mine: km = 1", "class Mine: km = 1  # Near", "class Mine: km = 2"):
        (tmp_path / "my_signals.py").write_text(source)
        versions.append(compute_user_code_version(["host", "my_signals:Mine"]))
    assert versions[0] == versions[1] != versions[2]
