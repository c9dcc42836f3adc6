"""XGBoost's models: their files, trees, digests, boosters and margins."""
