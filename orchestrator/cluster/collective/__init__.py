"""Running one task for each rank, joined by XGBoost's allreduce."""
