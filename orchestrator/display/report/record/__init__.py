"""The sections on what the manifest records, and on how far that was checked."""
