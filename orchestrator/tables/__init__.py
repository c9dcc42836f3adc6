"""Reading files and frames into encoded tables, for training and prediction alike.

`readers/` yield batches, `survey.py` notes what each part holds, and `columns.py` decides the types
from all parts. `encoding/` then turns batches into float32 and text, with the parsers of `values/`.
`indexes.py` finds a saved row index. `quality.py` finds the other columns that should not be
features, with the rules of `identifiers.py` and `rounding.py` on the summaries of `distinct.py`.
"""
