"""Reading files and frames into encoded tables, for training and prediction alike.

`readers/` yield batches, and `surveying/` decides from all of them what each column holds.
`encoding/` turns batches into float32 and text, with the parsers of `values/`, and holds later
tables to the training table's `types/`. `quality/` finds the columns that would mislead a model.
"""
