"""The generated reference is current and complete, and the manual's asset table is correct."""

import inspect
import pkgutil
import re
from annotationlib import Format

import pytest

import revue_assets
from docs.generate_reference import (
    PYTHON_API,
    REFERENCE_DIRECTORY,
    get_command_parsers,
    list_public_methods,
    render_pages,
)
from revue_assets.asset_names import ASSET_NAMES
from revue_assets.launchpad import get_declared_groups
from revue_core import Settings
from tests.docs.markdown_pages import ROOT, read_page

API_PATHS = [path for paths in PYTHON_API.values() for path in paths]


def read_section(file_name, heading):
    page = read_page(REFERENCE_DIRECTORY / file_name)
    return page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def test_reference_is_current():
    stored_pages = {path.name: read_page(path) for path in REFERENCE_DIRECTORY.iterdir()}
    assert stored_pages == render_pages(), "Run `python -m docs.generate_reference`."


def test_every_setting_is_described():
    for group_name, group in Settings():
        section = read_section("settings.md", group_name)
        for name, field in type(group).model_fields.items():
            assert field.description and f"| `{name}` |" in section, f"{group_name}.{name}"


def test_every_command_and_option_is_listed():
    shared_options = read_section("commands.md", "Options of every command")
    shared_options += read_section("commands.md", "Filter options")
    for name, parser in get_command_parsers().items():
        section = read_section("commands.md", f"revue {name}")
        assert section, name
        expected_options = {
            option for action in parser._actions for option in action.option_strings
        }
        listed_options = set(re.findall(r"--?[a-z][\w-]*", section + shared_options))
        assert expected_options - listed_options <= {"-h", "--help"}, name


@pytest.mark.parametrize("path", API_PATHS)
def test_every_parameter_is_documented(path):
    value = pkgutil.resolve_name(path)
    functions = list_public_methods(value).values() if inspect.isclass(value) else [value]
    for function in functions:
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
        arguments_section = (inspect.getdoc(function) or "").partition("Args:\n")[2]
        documented = re.findall(r"^    \**(\w+): ", arguments_section.partition("\n\n")[0], re.M)
        assert set(documented) == set(parameters) - {"self"}, function.__qualname__


def test_asset_table_lists_the_declared_settings_groups():
    page = read_page(ROOT / "docs" / "pipeline.md")
    rows = page.partition("| Asset | Holds |")[2].partition("\n\n")[0].splitlines()[2:]
    documented_groups = {}
    for row in rows:
        _, names, _, groups, *_ = row.split("|")
        for name in re.findall("`(.*?)`", names):
            documented_groups[name] = set(re.findall("`(.*?)`", groups))
    assert documented_groups == {
        name: get_declared_groups(revue_assets.defs.resolve_assets_def(name))
        for name in ASSET_NAMES
    }
