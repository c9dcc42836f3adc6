"""Replay, which starts in `replay.py`, and verify, which is `verify.py`.

`recorded_job.py` builds a run's job again from the rows that `recorded_data.py` finds, for an audit
too. `changes.py` names what differs from the record. `recorded_packages.py` hands a replay to
another process, in one of the `environments.py`.
"""
