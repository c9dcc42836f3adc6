"""Training a recorded run again, and verifying its hashes."""
