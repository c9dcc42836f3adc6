"""What the operations return: plain records, which `display` knows how to show."""
