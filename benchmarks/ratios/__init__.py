"""Each command and method beside what a user would run instead: `python -m benchmarks.ratios`."""
