"""Links, anchors and source paths in the docs resolve."""

import re

import pytest

from tests.docs.markdown_pages import (
    PAGES,
    ROOT,
    get_page_name,
    list_anchors,
    list_link_targets,
    read_prose,
)

SOURCE_PATH = re.compile(r"`((?:revue_core|revue_assets|tests|deploy|docs|\.ci)/[\w./-]*)`")


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    broken_targets = []
    for target in list_link_targets(page):
        if "://" in target:
            continue
        relative_path, _, anchor = target.partition("#")
        path = page.parent / relative_path if relative_path else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_targets.append(target)
    assert broken_targets == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_source_paths_exist(page):
    paths = SOURCE_PATH.findall(read_prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_readme_links_to_every_page():
    linked_paths = {ROOT / target.partition("#")[0] for target in list_link_targets(PAGES[0])}
    assert set(PAGES[1:]) - linked_paths == set()
