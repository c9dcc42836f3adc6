"""A saved run, in a folder, a zip or a store. Start in `bundle.py`, which opens one.

`experiments.py` opens a search or a cross-validation, with all its runs.
`saving.py` decides whether to save, and `replacing.py` writes the files of `output_folder.py`.
`export.py` writes a zip, with the run's `parents.py` and `signature_files.py`. `invocation.py`
finds who asked for a run, and with which code. In a store, `removal.py` is rm, and `cleanup.py` is
ls and gc.
"""
