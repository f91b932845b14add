import ast
import os
import re
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

import binference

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
@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("docs/*.md")), ROOT / "notes" / "extending.md"],
    ids=lambda page: page.name,
)
def test_every_block_of_a_page_runs(page):
    if page.name.startswith("interop") and not os.environ.get("BINFERENCE_REQUIRE_INTEROP"):
        pytest.skip("needs the test-interop extra, and BINFERENCE_REQUIRE_INTEROP=1")
    assert run_page(page) == page.read_text(encoding="utf-8").count("```python")


def test_the_example_script_is_the_readmes_example():
    block = PYTHON_BLOCK.search((ROOT / "README.md").read_text(encoding="utf-8"))[1]
    assert (ROOT / "examples" / "quickstart.py").read_text(encoding="utf-8").endswith(block)


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^   (\w+)$", page, re.MULTILINE)) == sorted(binference.__all__)


def literal_text(node):
    """Return the text of a string or f-string, with "..." for each field; otherwise None."""
    if isinstance(node, ast.JoinedStr):
        return "".join(literal_text(part) or "..." for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def test_the_quoted_messages_are_in_the_source():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.glob("src/**/*.py"))
    source = "\n".join(
        literal_text(child) or ""
        for tree in trees
        for node in ast.walk(tree)
        if not isinstance(node, ast.Expr)  # a docstring is no message
        for child in ast.iter_child_nodes(node)
    )
    page = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    cells = " ".join(re.findall(r'^\| (".*?") \|', page, re.MULTILINE))
    patterns = [".*".join(map(re.escape, q.split("..."))) for q in re.findall(r'"(.*?)"', cells)]
    assert len(patterns) > 20
    assert [pattern for pattern in patterns if not re.search(pattern, source)] == []
