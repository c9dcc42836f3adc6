"""Files and frames become encoded tables, for training and prediction alike."""
