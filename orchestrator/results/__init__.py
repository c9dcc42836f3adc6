"""The values that the operations return. They are plain records, which `display` shows.

Users pickle them, so a class that moves needs an entry in `released.py`.
"""
