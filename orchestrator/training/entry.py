"""MOVED"""

from orchestrator.training.train import train_or_reuse as train_or_reuse  # MOVED
