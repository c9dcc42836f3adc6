"""Growing a job's trees on the workers: the portable engine, the pinned one, and their retries."""
