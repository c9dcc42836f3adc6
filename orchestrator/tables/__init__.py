"""Reading files and frames into encoded tables, for training and prediction alike."""
