"""Array arithmetic that gives the same bits on every CPU and in every order of the rows."""
