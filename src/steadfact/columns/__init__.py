"""The role of each column of a table, from a file or a DataFrame: variable, row label or covariate."""
