name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  OMP_NUM_THREADS: 1
  OPENBLAS_NUM_THREADS: 1

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.13" }
      - run: pip install -e ".[dev]"
      - run: pre-commit run --all-files --show-diff-on-failure

  fast:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13", "3.14"]
        include:
          - { os: ubuntu-latest, python: "3.13", options: --cov=binference }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install -e ".[dev]"
      - run: pytest -n 2 ${{ matrix.options }}

  lowest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: pip install uv
      - run: uv pip install --system --resolution lowest-direct -e ".[test]"
      - run: pytest -n 2

  snippets:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.13" }
      - run: pip install -e ".[test]"
      - run: pytest -n 2 -m "slow or not slow" tests/test_docs.py

  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.13" }
      - run: pip install build && python -m build
      - name: Import the wheel and the sdist, each without extras
        working-directory: ${{ runner.temp }}
        run: |
          for archive in "$GITHUB_WORKSPACE"/dist/*; do
            python -m venv --clear clean
            clean/bin/pip install "$archive"
            clean/bin/python -W error -c "import binference; print(binference.__version__)"
          done
