"""How events and results are shown. Users' text is never read as markup or as terminal codes.

For a terminal, start in `text.py`, and for a notebook in `notebook_views.py`. The page that
`report` writes is put together in `orchestrator/reporting/`, from `markup.py` and `assessment/`.
"""
