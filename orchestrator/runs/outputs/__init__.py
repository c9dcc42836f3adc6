"""Writing into a user's folder: never over a file of theirs, and never half of a run."""
