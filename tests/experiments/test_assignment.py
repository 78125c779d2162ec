"""Hashed assignment of guests to variants, and the experiment's settings."""

from collections import Counter
from hashlib import sha256

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from revue_core.experiments.assignment import assign_variants
from revue_core.model.experiment_settings import ExperimentSettings


def create_experiment(name="spring", **weights):
    variants = {key: {"model": "live", "weight": weight} for key, weight in weights.items()}
    return ExperimentSettings(name=name, variants=variants)


def test_assignment_follows_the_documented_formula():
    expected = [
        "a" if int(sha256(f"spring:{guest}".encode()).hexdigest()[:12], 16) < 2**46 else "b"
        for guest in range(200)
    ]
    assert assign_variants(create_experiment(a=1, b=3), range(200)) == expected


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20),
    st.dictionaries(st.sampled_from("abcde"), st.integers(1, 100), min_size=2),
)
def test_assignment_depends_only_on_the_id_and_the_fractions(guests, weights):
    expected = assign_variants(create_experiment(**weights), pl.Series(guests, dtype=pl.Int64))
    rescaled = create_experiment(**{name: 3 * weights[name] for name in reversed(weights)})
    assert [assign_variants(rescaled, [f" {guest} "])[0] for guest in guests] == expected


def test_experiments_are_weighted_and_independent():
    guests = range(20_000)
    spring = assign_variants(create_experiment("spring", a=1, b=3), guests)
    autumn = assign_variants(create_experiment("autumn", a=1, b=1), guests)
    counts = Counter(zip(spring, autumn, strict=True))
    expected = {("a", "a"): 2500, ("a", "b"): 2500, ("b", "a"): 7500, ("b", "b"): 7500}
    assert counts == pytest.approx(expected, abs=200)


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ({"a": "none", "control": "live"}, "control"),
        ({"a": "live", "b": "popular", "c": "none"}, "c"),
        ({"a": "live", "b": "popular"}, "b"),
        ({"b": "live", "a": "wide"}, "a"),
    ],
)
def test_default_control(models, expected):
    variants = {name: {"model": model} for name, model in models.items()}
    assert ExperimentSettings(name="spring", variants=variants).control_name == expected


@pytest.mark.parametrize(
    "values",
    [
        {"name": "../spring"},
        {"variants": {"a": {"model": "live"}}},
        {"variants": {"a": {"model": "live"}, "b": {"model": "none", "weight": 0}}},
        {"variants": {"a": {"model": "live"}, "=b": {"model": "none"}}},
        {"control": "c"},
    ],
)
def test_invalid_settings_are_rejected(values):
    with pytest.raises(ValidationError):
        ExperimentSettings(**create_experiment(a=1, b=1).model_dump() | values)
