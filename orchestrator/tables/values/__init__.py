"""The values of one column: numbers, text, dates, categories, lists and sparse entries."""
