"""The functions that `orchestrator` exports. Start at `train`, in training.py."""
