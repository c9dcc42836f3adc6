"""Training a job on the workers: the two engines, and the objectives and metrics they use."""
