import os
import re
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def run_page(page):
    """Run a page's Python blocks in one namespace, and return how many there were."""
    text = page.read_text(encoding="utf-8")
    blocks = list(PYTHON_BLOCK.finditer(text))
    namespace = {"__name__": "__main__"}
    for block in blocks:
        # Blank lines make tracebacks point at the right line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + dedent(block[1])
        exec(compile(source, page, "exec"), namespace)
    return len(blocks)


def test_the_readme_runs():
    assert run_page(ROOT / "README.md") > 0


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_every_block_of_a_page_runs(page):
    if page.name.startswith("interop") and not os.environ.get("BINFERENCE_REQUIRE_INTEROP"):
        pytest.skip("needs the test-interop extra, and BINFERENCE_REQUIRE_INTEROP=1")
    assert run_page(page) == page.read_text(encoding="utf-8").count("```python")


def test_the_example_script_is_the_readmes_example():
    block = PYTHON_BLOCK.search((ROOT / "README.md").read_text(encoding="utf-8"))[1]
    assert (ROOT / "examples" / "quickstart.py").read_text(encoding="utf-8").endswith(block)
