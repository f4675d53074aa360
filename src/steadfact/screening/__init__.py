"""Detection of the rows and columns that would add a component of their own to a study."""
