"""Published demo models, with recommenders and an HTTP client for them."""

from dataclasses import replace

import polars as pl
import pytest

from revue_core import Recommender, Settings
from revue_core.releases.publishing import publish_release
from tests.browser import XSS_MARKUP
from tests.server.server_process import start_server
from tests.serving.agency import fit_agency_model


@pytest.fixture(scope="session")
def hostile_names(demo_model):
    """By listing id: names with markup, spreadsheet formulas and terminal escape sequences."""
    names = [XSS_MARKUP, "=1+1", " @SUM(1)", "a;=1+1", "\x1b]0;title\x07\x9b2J\r\nnext", "静かな家"]
    return dict(zip(demo_model.city.listing_ids.ids, names, strict=False))


@pytest.fixture(scope="session")
def served_lake(tmp_path_factory, demo_model, hostile_names):
    """A lake of the demo model with `hostile_names`, and one hostile neighbourhood and URL."""
    listing_id = pl.col("listing_id")
    is_first = pl.int_range(pl.len()) == 0
    catalogue = demo_model.features.catalogue.with_columns(
        name=listing_id.replace_strict(hostile_names, default=pl.col("name")),
        bookable=pl.col("bookable") | listing_id.is_in(list(hostile_names)),
        neighbourhood=pl.when(is_first).then(pl.lit(XSS_MARKUP)).otherwise("neighbourhood"),
        listing_url=pl.when(is_first).then(pl.lit("javascript:alert(1)")).otherwise("listing_url"),
    )
    features = replace(demo_model.features, catalogue=catalogue)
    lake = tmp_path_factory.mktemp("served")
    publish_release(lake, replace(demo_model, features=features), Settings(), synthetic=True)
    return lake


@pytest.fixture(scope="session")
def served_recommender(served_lake):
    return Recommender.open(served_lake)


@pytest.fixture(scope="session")
def client(served_lake):
    """An HTTP client of a server process on `served_lake`."""
    with start_server(served_lake) as client:
        yield client


@pytest.fixture(scope="session")
def agency_lake(tmp_path_factory, demo_dataset, demo_settings):
    lake = tmp_path_factory.mktemp("agency")
    publish_release(lake, fit_agency_model(demo_dataset, demo_settings), Settings(), synthetic=True)
    return lake


@pytest.fixture(scope="session")
def agency(agency_lake):
    """The recommender of the rental agency's market."""
    return Recommender.open(agency_lake)
