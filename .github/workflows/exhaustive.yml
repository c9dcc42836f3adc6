# The tests that .ci/run leaves out, with the servers that they need. See docs/development.md.
name: Exhaustive tests

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  exhaustive:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      image: debian:12
      # The tests make network namespaces and mounts, and run containers. They also kill process
      # trees, whose orphans an init must reap.
      options: --privileged --init
    steps:
      - run: |
          apt-get update --quiet
          apt-get install --yes --quiet --no-install-recommends bzip2 ca-certificates curl git make
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/exhaustive
