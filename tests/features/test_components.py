"""User-defined signals, as in docs/extending.md, and the versioning of stored signals."""

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from revue_core import Recommender, RevueError
from revue_core.features.components import describe_component, restore_component
from revue_core.features.contract import check_signal
from revue_core.features.signals import BUILT_IN_SIGNALS
from revue_core.features.signals.distance import DistanceSignal
from revue_core.features.signals.event_affinity import EventSignal
from revue_core.releases.publishing import publish_release
from revue_core.settings import override_settings
from tests.model_helpers import fit_test_model
from tests.server.server_process import start_server

DOCS_PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
SIGNAL_NAME = "my_signals:SameAmenity"


def get_first_code_block(language):
    return re.search(f"```{language}\n(.*?)```", DOCS_PAGE, re.DOTALL)[1]


@pytest.fixture
def documented_module(tmp_path, monkeypatch):
    """Make the documented example importable as `my_signals`, in subprocesses too."""
    (tmp_path / "my_signals.py").write_text(get_first_code_block("python"), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    yield
    sys.modules.pop("my_signals", None)


@pytest.mark.usefixtures("documented_module")
def test_documented_signal_is_trained_released_explained_and_served(
    demo_dataset, full_dataset, demo_settings, tmp_path
):
    check_signal(SIGNAL_NAME, full_dataset)
    settings = override_settings(demo_settings, **yaml.safe_load(get_first_code_block("yaml")))
    model = fit_test_model(demo_dataset.features, demo_dataset.stays, settings)
    lake = tmp_path / "lake"
    publish_release(lake, model, settings, synthetic=True)

    # Without `trust`, the release is rejected before the module is imported.
    del sys.modules["my_signals"]
    with pytest.raises(RevueError, match=SIGNAL_NAME):
        Recommender.open(lake)
    assert "my_signals" not in sys.modules

    recommender = Recommender.open(lake, trust=[SIGNAL_NAME])
    results = recommender.recommend(recommender.guests()[:300], explain=True)
    results = results.explode("reasons", empty_as_null=False)
    matches = results.filter(results["reasons"].str.starts_with("Hot tub, like your stay in "))
    guest_id, reason = matches.select("guest_id", "reasons").row(0)
    with start_server(lake, "--trust", SIGNAL_NAME) as client:
        response = client.post("/recommend", json={"guests": [guest_id], "explain": True})
        assert reason in response.text

    sys.modules["my_signals"].SameAmenity.version = 2
    with pytest.raises(RevueError, match="trained with version 1"):
        Recommender.open(lake, trust=[SIGNAL_NAME]).recommend(guest_id)


@dataclass(frozen=True)
class ExtendedDistanceSignal(DistanceSignal):
    """The same version, with another default and an extra feature."""

    jitter_km: float = 5.0

    def features(self, pairs):
        yield "far", pairs.mean(pairs.km)
        yield from super().features(pairs)


class NegatedDistanceSignal(DistanceSignal):
    version = 2

    def features(self, pairs):
        return ((name, -values) for name, values in super().features(pairs))


@pytest.mark.parametrize(
    "versions", [[ExtendedDistanceSignal], [DistanceSignal, NegatedDistanceSignal]]
)
def test_changing_a_signal_does_not_change_a_trained_models_results(
    versions, demo_model, recommender, monkeypatch
):
    guest_ids = recommender.guests(min_stays=2)[:100]
    expected = recommender.recommend(guest_ids)
    monkeypatch.setitem(BUILT_IN_SIGNALS, "position", versions)
    # The copy has no cached signal instances.
    assert Recommender(replace(demo_model)).recommend(guest_ids).equals(expected)


@pytest.mark.parametrize(
    ("name", "message"), [("no_such_module:Signal", "PYTHONPATH"), ("pathlib:Path", "dataclass")]
)
def test_invalid_user_class_is_rejected(name, message, demo_dataset):
    with pytest.raises(RevueError, match=message):
        check_signal(name, demo_dataset)


def test_subclass_of_built_in_signal_uses_its_stored_keys(monkeypatch):
    @dataclass(frozen=True)
    class SmoothedEvents(EventSignal):
        pass

    monkeypatch.setitem(sys.modules, "user_signals", SimpleNamespace(Smoothed=SmoothedEvents))
    spec = describe_component("user_signals:Smoothed", SmoothedEvents(smoothing=2.0))
    assert spec.parameters["doubt"] == 2
    assert restore_component(spec, BUILT_IN_SIGNALS).smoothing == 2
