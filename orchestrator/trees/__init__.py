"""Reading, digesting and finishing XGBoost models."""
