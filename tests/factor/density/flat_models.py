"""Helpers that build a `FlatModel` from a NumPyro model and a table."""

import numpy as np

import steadfact as sf
from steadfact.factor.density.flat_model import FlatModel
from steadfact.factor.density.model_inputs import build_model_data
from steadfact.protocol import make_full_data_job


def build_table_data(model, Y, rank):
    """Return the `ModelData` that `model` receives for the MAP of all rows of `Y`."""
    problem = sf.FactorAnalysis(prior=model).prepare_rows(Y)
    job = make_full_data_job(problem, rank, 0)
    padded_row_count = min(np.shape(Y))
    return build_model_data(problem, [job], problem.standardize_jobs([job], [0]), padded_row_count)[0]


def build_flat_model(model, Y, rank, *, bounds_loadings=False):
    return FlatModel(model, build_table_data(model, Y, rank), rank, bounds_loadings=bounds_loadings)
