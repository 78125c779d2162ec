import importlib
import pkgutil

import pytest

import benchmarks


@pytest.mark.parametrize(
    "module", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
)
def test_benchmark_is_importable_and_documented(module):
    assert importlib.import_module(f"benchmarks.{module}").__doc__
