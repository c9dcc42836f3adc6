"""The results of the operations: plain records, which `display` knows how to show."""
