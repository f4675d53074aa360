"""The ALS and AO-ADMM solvers of PARAFAC2."""
