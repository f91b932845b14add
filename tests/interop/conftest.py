import os
import warnings
from importlib import import_module

import pytest


@pytest.fixture(scope="session")
def need():
    """Import a real package by its name; without it, skip, or fail where all are required."""

    def load(name):
        with warnings.catch_warnings(action="ignore"):
            if os.environ.get("BINFERENCE_REQUIRE_INTEROP"):
                return import_module(name)
            return pytest.importorskip(name)

    return load
