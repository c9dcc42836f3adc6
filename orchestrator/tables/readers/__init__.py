"""One reader for each kind of source. Add a source here, and list it in `registry.py`."""
