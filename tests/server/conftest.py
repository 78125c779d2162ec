import gc

import pytest


@pytest.fixture
def disabled_garbage_collector():
    """Disable the cycle collector, so that objects in a reference cycle stay in memory."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()
