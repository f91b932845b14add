"""The top-level names, which are imported on first use."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import binference


def test_each_name_is_the_one_that_type_checkers_see():
    tree, seen = ast.parse(Path(binference.__file__).read_text()), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("binference"):
            seen |= {alias.name: node.module for alias in node.names}
    assert sorted(seen) == sorted(binference.__all__)
    for name, home in seen.items():
        assert getattr(binference, name) is getattr(import_module(home), name)


@pytest.mark.parametrize("name", ["Likelihood", "no.such", "", "__wrapped__"])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(binference, name)


def test_a_part_works_without_the_others():
    script = """
import sys, binference
assert [name for name in sys.modules if name.startswith("binference")] == ["binference"]
prior = binference.priors.LogisticNormal()
model = binference.PopulationModel(binference.Likelihoods([[1, 0], [1, 1]]), prior)
assert "binference.inference" not in sys.modules
binference.samplers.Gibbs(model)
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "These methods of infer can:" in errors
    assert "'hmc'" in errors
