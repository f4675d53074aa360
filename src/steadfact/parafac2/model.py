"""The PARAFAC2 model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from steadfact.columns.data_frames import classify_data_frame
from steadfact.data.slices import SliceLabels, to_slices
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import MIN_MAGNITUDE, align_columns
from steadfact.parafac2.constraint_set import match_fixed_components
from steadfact.parafac2.constraint_validation import (
    validate_custom_constraints,
    validate_rank,
    validate_row_counts,
)
from steadfact.parafac2.conversion import parse_decomposition
from steadfact.parafac2.factors import count_rows
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.problem import Parafac2Problem, WarmStart
from steadfact.parafac2.result import Parafac2Fit
from steadfact.parafac2.settings import Parafac2Settings
from steadfact.parafac2.subset_problem import SLICE_AXIS, Parafac2SubsetProblem
from steadfact.preprocess.pipeline import parse_steps
from steadfact.preprocess.subset_problem import parse_axis
from steadfact.protocol import fit_full_data
from steadfact.results.state import register_saved_type


def _validate_observed_cells(slices: tuple[np.ndarray, ...], labels: SliceLabels) -> None:
    """Raise a ValueError if a column is never observed, or if all observed cells are zero."""
    max_magnitudes = np.fmax.reduce([np.fmax.reduce(abs(X)) for X in slices])
    empty_columns = np.flatnonzero(np.isnan(max_magnitudes))
    if empty_columns.size:
        index = int(empty_columns[0])
        column = index if labels.variables is None else labels.variables.tolist()[index]
        raise ValueError(f"Column {column!r} is missing (NaN) in every slice. Remove it from the data.")
    if max_magnitudes.max() < MIN_MAGNITUDE:
        raise ValueError(f"The data are all zero, or below {MIN_MAGNITUDE:g}: there is nothing to fit.")


def _get_aligned_factors(fit: Parafac2Fit, variables: pd.Index | None) -> object:
    """Return the fit's unnormalized (A, B, C), with the rows of C in the order of `variables`."""
    A, B, C = fit.unnormalized
    if fit.variables is None:
        return A, B, C
    return A, B, align_columns(pd.DataFrame(C.T, columns=fit.variables), variables, "init").T


@register_saved_type(
    "parafac2", fields=("non_negative", "constraints", "solver", "starts", "tol", "max_iter")
)
@dataclass(frozen=True, kw_only=True)
class Parafac2(Parafac2Settings):
    """PARAFAC2: Xᵢ ≈ Bᵢ diag(aᵢ) Cᵀ, with BᵢᵀBᵢ the same for every slice.

    Parameters
    ----------
    non_negative : bool or str, default False
        True for all three modes, or the letters of the non-negative modes, such as "A" or "AC".
    constraints : dict, optional
        Objects from `steadfact.constraints` by mode, as in `{"B": [Unimodal(), L1(0.1)], "AC": L2Ball(1)}`.
    solver : {"auto", "matcouply"}, default "auto"
        "auto" uses ALS where the constraints allow it, and AO-ADMM otherwise. "matcouply" runs MatCoupLy,
        as a reference.
    starts : int, optional
        The number of random starts for each fit, at most 10,000. The best feasible run is selected. By
        default five, and then a search of the signs in A if the constraints leave them free.
    tol : float, default 1e-6
        A run has converged when it is feasible and an iteration changes the objective by less than this
        fraction.
    max_iter : int, default 5000
        The iteration limit for each start, rounded up to a multiple of ten. A run continues beyond it only
        to become feasible.

    References
    ----------
    Kiers, ten Berge and Bro (1999) for ALS, and Roald et al. (2022, arXiv 2110.01278) for AO-ADMM.

    Examples
    --------
    >>> from steadfact.data.simulate import shifting_profiles
    >>> X, _ = shifting_profiles()
    >>> Parafac2(non_negative=True).fit(X, rank=2).C.shape
    (35, 2)
    """

    #: `select_rank` passes only the variables among a DataFrame's columns to `prepare`.
    classifies_columns: ClassVar[bool] = True

    def fit(
        self, data: DataLike, rank: int, *, seed: int = 0, init: object = None, preprocess: object = None
    ) -> Parafac2Fit:
        """Fit the model at one rank.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            A 3-way array ordered (slice, row, column), matrices that share their columns, or a DataFrame
            indexed by (slice, row). NaN marks a missing cell.
        rank : int
            The number of components.
        seed : int, default 0
            Determines the random starts.
        init : Parafac2Fit, TensorLy or MatCoupLy decomposition, or tuple (A, B, C), optional
            Factors for a single run, which replaces the random starts.
        preprocess : str, step, callable or list of these, optional
            Steps that are fitted to these data and stored in the fit. See `steadfact.preprocess`.

        Returns
        -------
        Parafac2Fit
            The result of the selected start.

        Raises
        ------
        ValueError
            If an argument is invalid, or if no start gives a feasible, nonzero model.

        Warns
        -----
        FitWarning
            If the selected run reached `max_iter` or is degenerate.
        """
        problem = self._create_problem(classify_data_frame(data))
        steps = parse_steps(preprocess)
        if steps:
            problem = Parafac2SubsetProblem(
                full_problem=problem, axis=SLICE_AXIS, steps=steps
            ).get_full_subproblem()
        if init is not None:
            problem = replace(problem, warm_start=self._parse_init(init, problem, rank))
        return fit_full_data(problem, rank, seed)

    def prepare(
        self, data: DataLike, *, mode: str | int = "A", preprocess: object = None
    ) -> Parafac2Problem | Parafac2SubsetProblem:
        """Validate the data for a replicability study.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The slices, as for `fit`.
        mode : {"A", "B", "C", "slices", "rows", "columns", 0, 1, 2}, default "A"
            The mode that the study splits.
        preprocess : str, step, callable or list of these, optional
            Steps that are fitted to each subset separately.

        Returns
        -------
        Problem
            The data with the model's settings.
        """
        axis = parse_axis(mode, ("A", "slices"), ("B", "rows"), ("C", "columns"))
        steps = parse_steps(preprocess)
        problem = self._create_problem(data)
        if axis == SLICE_AXIS and not steps:
            return problem
        return Parafac2SubsetProblem(full_problem=problem, axis=axis, steps=steps)

    def _create_problem(self, data: DataLike) -> Parafac2Problem:
        slices, labels = to_slices(data)
        _validate_observed_cells(slices, labels)
        constraint_sets = ByMode(
            A=self.constraint_sets.A.align_labels(labels.slices),
            B=self.constraint_sets.B,
            C=self.constraint_sets.C.align_labels(labels.variables),
        )
        row_counts = ByMode(A=np.array([len(slices)]), B=count_rows(slices), C=np.array([slices[0].shape[1]]))
        for constraint_set, counts in zip(constraint_sets, row_counts, strict=True):
            validate_row_counts(constraint_set, counts)
            validate_custom_constraints(constraint_set, int(counts.max()))
        return Parafac2Problem(model=self, slices=slices, labels=labels, constraint_sets=constraint_sets)

    def _parse_init(self, init: object, problem: Parafac2Problem, rank: int) -> WarmStart:
        if self.solver != "auto":
            raise ValueError(f'init= needs solver="auto"; got solver="{self.solver}".')
        has_same_constraints = False
        if isinstance(init, Parafac2Fit):
            pairs = zip(init.constraint_sets, self.constraint_sets, strict=True)
            has_same_constraints = all(first.constraints == second.constraints for first, second in pairs)
            init = _get_aligned_factors(init, problem.labels.variables)
        factors = parse_decomposition(init, problem.slices, "init")
        if factors.rank != rank:
            raise ValueError(f"init has {factors.rank} components, but rank={rank!r}.")
        validate_rank(problem.constraint_sets, rank)
        if has_same_constraints:
            return WarmStart(factors=factors, needs_normalization=False)
        return WarmStart(
            factors=match_fixed_components(factors, problem.constraint_sets), needs_normalization=True
        )
