"""Signatures on manifests: in-toto statements in DSSE envelopes.

`sign.py` adds one, and `checking.py` checks those of a run, both with the keys of `keys.py`. The
files themselves go wherever a run goes, so `runs/signature_files.py` reads them.
"""
