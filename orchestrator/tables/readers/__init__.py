"""The readers, which turn each kind of source into batches of Arrow rows.

To add a file format:

1. Write a module here with a `batches` function, as `formats.Reader` describes it.
   `arrow_ipc.py` is the shortest example, and `parquet.py` also has the optional `describe`.
2. List it, with its file extensions, in `formats.READERS`.
3. Add its name to `FileFormat` in `records/workflow.py`, so that `data.format` accepts it.

A table format lists its files with a `parts.View` of each, as `delta.py` does, and is
recognised in `lakes.py`. A kind of database is a cursor in `sql.py`.

To add a kind of in-memory table, extend `frame_name` and `to_arrow` in `frames.py`.
A reader only yields cells: `tables/columns.py` and `tables/encoding` decide what they mean.
"""
