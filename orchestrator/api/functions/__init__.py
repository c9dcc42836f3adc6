"""The functions that `orchestrator` exports."""
