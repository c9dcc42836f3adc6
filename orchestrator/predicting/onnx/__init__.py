"""Exporting a model to ONNX, with the encoding of its columns inside, and checking the result.

Start with `export.py`.

The converter in onnxmltools is not used: it takes one matrix of codes, and knows neither DART's
weights nor vector leaves.
"""
