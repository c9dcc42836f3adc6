"""A cluster on this machine, which start.py starts.

persistent.py keeps one for a notebook or a user, and idle.py for a script's next call.
"""
