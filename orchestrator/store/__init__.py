"""The store: chunks, datasets, checkpoints and finished runs, in a folder, a bucket or a zip.

Start at `Store` in store.py, which names things by their hashes. Beneath it, folder.py makes each
file appear whole. chunks.py holds the rows. leases.py keeps gc away from running jobs, and
run_claims.py notes who wants a run kept. erased.py marks what an erasure has removed.
"""
