"""Sphinx settings. Build from the repository's root: sphinx-build -W -c docs . build/html.

The root is the source folder, so a relative link means the same here as in the repository.
"""

from pathlib import Path

import binference

project = "binference"
author = "The binference developers"
copyright = author
release = binference.__version__

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
root_doc = "README"
include_patterns = [
    "docs/**.md",
    "docs/generated/*.rst",
    "notes/*.md",
    "research_notes/*.md",
    "reports/*.md",
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
]
exclude_patterns = [".*", "build"]
templates_path = [str(Path(__file__).parent / "_templates")]
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_merge_streams = True
nb_execution_timeout = 600
nb_execution_raise_on_error = True
suppress_warnings = ["myst-nb.lexer"]  # a notebook names its language only once it has run

autodoc_typehints = "none"
autodoc_mock_imports = ["ceci", "quapy", "rail"]
autosummary_ignore_module_all = False
autosummary_context = {"top_level": binference.__all__}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = project
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_additional_pages = {"index": "redirect.html"}
html_theme_options = {"header_links_before_dropdown": 7, "show_toc_level": 2}
html_sidebars = {"README": [], "docs/theory": []}

NAVIGATION = """

```{toctree}
:hidden:

Start <docs/start>
Guide <docs/guide>
Tutorials <docs/tutorials/index>
docs/theory
API <docs/api>
reports/README
notes/README
```
"""


def add_navigation(app, name, source):
    """Make the README the front page, without markup that other readers of it would see."""
    if name == root_doc:
        source[0] += NAVIGATION


def setup(app):
    """Register the hook above with Sphinx."""
    app.connect("source-read", add_navigation)
