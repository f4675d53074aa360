"""NumPyro models of factor analysis: the data that they receive, their density, and their MAP."""
