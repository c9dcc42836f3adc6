"""The vocabulary: frozen records, parsed once at the edge."""
