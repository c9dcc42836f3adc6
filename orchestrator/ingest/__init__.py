"""The workers' passes that sort tables into chunks, choose bins, and share rows among ranks.

Start at `ingest` in datasets.py: sources.py surveys a source, and shuffle.py sorts it by keys.py.
census.py then counts the sides of a split and chooses the bins, and shards.py reads a rank's rows.
"""
