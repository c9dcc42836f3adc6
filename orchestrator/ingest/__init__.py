"""Tables become sorted chunks, and chunks become bins and shares. The workers do all of it."""
