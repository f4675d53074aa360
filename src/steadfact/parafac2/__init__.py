"""PARAFAC2: the model, its problems for studies, its fit and its solvers."""
