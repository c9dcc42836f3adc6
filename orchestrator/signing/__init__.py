"""Signatures on manifests: in-toto statements in DSSE envelopes."""
