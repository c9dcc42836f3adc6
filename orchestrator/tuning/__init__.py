"""Many runs on the same rows: cross-validation and search."""
