# The part of .ci/run that needs no root, servers or public data. See docs/development.md.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        target: [lint, docs]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make ${{ matrix.target }}

  test:
    name: test and demo (${{ matrix.packages }}, ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { packages: floors, python: "3.11", markers: (exactness or contract) and not slow or extras }
          - { packages: lock, python: "3.11", markers: not slow and not thorough }
          - { packages: lock, python: "3.12", markers: not slow }
          - { packages: newest, python: "3.13", markers: (exactness or contract) and not slow or extras }
    env:
      PACKAGES: ${{ matrix.packages }}
      PYTHON: python${{ matrix.python }}
      TESTS: -m '(${{ matrix.markers }}) and not exhaustive'
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test
      - run: make demo
