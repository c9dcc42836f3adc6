# Each hook calls a make target, so the tools are the versions in uv.lock, as they are in CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import rules
        entry: make lint
        language: system
        files: \.pyi?$|^pyproject\.toml$|^uv\.lock$
        pass_filenames: false
      - id: docs
        name: the manual builds, and its links and paths exist
        entry: make docs test TESTS=tests/test_docs.py JOBS=0
        language: system
        files: \.md$|^docs/
        pass_filenames: false
