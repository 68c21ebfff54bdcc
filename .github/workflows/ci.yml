name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Installs as docs/install.md says, and uses the command. `make test` needs POSIX, so it runs only on Linux.
  install-and-run:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv venv
      - run: uv pip install --torch-backend=auto -c constraints.txt ".[label]" pytest
      - run: uv pip install --no-deps -r requirements-label.txt
      - run: uv run --no-project pancreaseg demo --output out/demo
      - run: >-
          uv run --no-project pytest tests/test_devices.py tests/test_stacks.py tests/test_label_files.py
          tests/test_label_studies.py tests/test_label_server.py
        env:
          PANCREASEG_NEEDS_LABEL: 1
          PANCREASEG_DEMO: ${{ github.workspace }}/out/demo

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run
