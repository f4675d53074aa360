"""A PARAFAC2 fit's labels, immutability and serialization."""

import json
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from steadfact.parafac2.run_record import RunRecord
from steadfact.protocol import Job
from tests.parafac2.support import NON_NEGATIVE, UNCONSTRAINED

COORDINATES = {"sample": [f"s{i}" for i in range(25)], "time": np.arange(20) / 2, "mass": np.arange(35) + 100}


@pytest.fixture(scope="module")
def labeled_array(tensor):
    return xr.DataArray(tensor, COORDINATES, dims=list(COORDINATES))


@pytest.fixture(scope="module")
def labeled_tables(labeled_array):
    return {name: labeled_array.sel(sample=name).to_pandas() for name in COORDINATES["sample"]}


def test_labels_come_from_xarray_and_pandas(rank_two_fit, labeled_array, labeled_tables):
    for data in (labeled_array, labeled_tables, pd.concat(labeled_tables)):
        fit = NON_NEGATIVE.fit(data, 2)
        A, B, C = fit.frames()
        assert_allclose(A.loc["s3"], rank_two_fit.A[3])
        assert_allclose(B.loc["s3", 1.5], rank_two_fit.B[3][3])
        assert_allclose(C.loc[104], rank_two_fit.C[4])
        assert fit.diagnostics.slices.index.tolist() == COORDINATES["sample"]


def test_slices_and_columns_are_matched_by_label(rank_two_fit, tensor, labeled_array, labeled_tables):
    fit = NON_NEGATIVE.fit(pd.concat(labeled_tables), 2)
    assert_allclose(fit.residuals(labeled_array[::-1]), rank_two_fit.residuals(tensor))
    assert_allclose(fit.transform(labeled_array[:, :, ::-1]).A, fit.A, atol=1e-3)


def test_residuals_reject_other_data(rank_two_fit, tensor):
    with pytest.raises(ValueError, match="not the fitted data"):
        rank_two_fit.residuals([*tensor, tensor[0]])


def test_rank_error_names_the_slice_by_label(labeled_tables):
    with pytest.raises(ValueError, match="slice 's1' has 1 row"):
        NON_NEGATIVE.fit(labeled_tables | {"s1": labeled_tables["s1"][:1]}, 2)


def test_fit_is_immutable(rank_two_fit):
    fit = rank_two_fit
    diagnostics = fit.diagnostics
    expected = json.dumps(fit.to_dict())
    A, B, C = fit.unnormalized
    arrays = [fit.weights, fit.A, *fit.B, fit.C, A, *B, C, fit.slice_index, *fit.observed_rows]
    assert not any(array.flags.writeable for array in [*arrays, diagnostics.component_variance])
    for result in (fit, diagnostics):
        with pytest.raises(FrozenInstanceError):
            result.objective = 0.0

    diagnostics.feasibility_gaps["A"] = 1.0
    tables = [*fit.frames(), diagnostics.slices, diagnostics.variables, diagnostics.starts]
    for table in tables:
        table.iloc[0, 0] = -1.0
    history = diagnostics.loss_history
    history.iloc[0] = -1.0

    assert json.dumps(fit.to_dict()) == expected
    assert diagnostics.loss_history.iloc[0] > 0
    assert diagnostics.variables.iloc[0, 0] > 0


def test_fit_converts_to_strict_json_and_pickles(rank_three_fit):
    decoded = json.loads(json.dumps(rank_three_fit.to_dict(), allow_nan=False))
    assert decoded["diagnostics"]["starts"][0]["iterations"] > 0
    assert repr(pickle.loads(pickle.dumps(rank_three_fit))) == repr(rank_three_fit)


def test_run_has_the_keys_of_checkpoint_format_1(tensor):
    ((_, run),) = UNCONSTRAINED.prepare(tensor).solve([Job(rank=2, keep=np.arange(20), seed=0)])
    assert run.params.keys() == {"A", "B", "C", "Delta", "history", "gaps", "starts"}
    for key, array in RunRecord.from_run(run).to_run().params.items():
        assert_array_equal(array, run.params[key])


@pytest.mark.parametrize("row_offset", [0.0, 0.5], ids=["equal row labels", "distinct row labels"])
def test_saved_variable_count_does_not_grow_with_the_slice_count(tmp_path, row_offset):
    def count_saved_variables(slice_count):
        slices = [pd.DataFrame(np.ones((3, 2)), np.arange(3.0) + row_offset * i) for i in range(slice_count)]
        factors = (np.ones((slice_count, 1)), np.ones((slice_count, 3, 1)), np.ones((2, 1)))
        fit = sf.Parafac2Fit.from_matcouply(factors, slices)
        path = tmp_path / f"{slice_count}.nc"
        sf.save(fit, path)
        pd.testing.assert_frame_equal(sf.load(path).frames()[1], fit.frames()[1])
        with xr.open_datatree(path) as tree:
            return sum(len(node.data_vars) for node in tree.subtree)

    assert count_saved_variables(200) == count_saved_variables(4)
