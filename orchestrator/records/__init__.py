"""The frozen records that all layers share. Input is parsed into them once, at the edge."""
