"""Reading files and frames into encoded tables, for training and prediction alike.

`readers/` yield batches, `survey.py` notes what each part holds, and `columns.py` decides the types
from all parts. `encoding/` then turns batches into float32 and text, with the parsers of `values/`.
"""
