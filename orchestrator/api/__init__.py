"""The public Python surface. Import its names from `orchestrator`."""
