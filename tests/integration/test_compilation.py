"""Calls that differ only in values reuse compiled code."""

from measure import record_compilations

import steadfact as sf
from tests.oracles import mask_random_cells


def list_recompilations(call):
    """Return the functions that `call(1)` compiles after `call(0)`."""
    call(0)
    with record_compilations() as compiled_names:
        call(1)
    return compiled_names


def test_new_data_tolerances_and_seeds_compile_nothing(table):
    def fit_and_score(index):
        model = sf.FactorAnalysis(
            tol=1e-7 / (1 + index), min_uniqueness=0.01 + index / 100, max_iter=999 - index, starts=2 + index
        )
        model.fit(table[index : 99 + index], 2, seed=index).transform(table)

    assert not list_recompilations(fit_and_score)


def test_other_missing_cells_compile_nothing(table, tensor):
    def fit_both_models(index):
        sf.Parafac2().fit(mask_random_cells(tensor, 0.1, seed=index), 2)
        sf.FactorAnalysis().fit(mask_random_cells(table, 0.1 + index / 50), 3)

    assert not list_recompilations(fit_both_models)


def test_repeated_prior_draws_compile_nothing(table_posterior):
    assert not list_recompilations(lambda seed: table_posterior.idata_with("prior", draws=5, seed=seed))
