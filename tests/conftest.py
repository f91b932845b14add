import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import binference  # noqa: F401  (before the doctests are collected, or they load a second copy)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def seed():
    """The seed of every statistical test; set BINFERENCE_SEED to sweep it."""
    return int(os.environ.get("BINFERENCE_SEED", "0"))


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def data():
    """The folder of public data sets beside the checkout."""
    if not SHARED.is_dir():
        if os.environ.get("BINFERENCE_REQUIRE_DATA"):
            pytest.fail(f"{SHARED} is missing")
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED
