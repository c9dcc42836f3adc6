"""The storage of chunks, datasets, checkpoints and results, in a folder or a bucket."""
