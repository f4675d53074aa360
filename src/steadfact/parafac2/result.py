"""A fitted PARAFAC2 model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, override

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.slices import to_slices
from steadfact.data.typing import DataLike
from steadfact.parafac2 import conversion, presentation
from steadfact.parafac2.assembly import assemble_fit
from steadfact.parafac2.constraint_set import ConstraintSet
from steadfact.parafac2.factors import MAX_IMPORTED_FEASIBILITY_GAP
from steadfact.parafac2.modes import MODE_NAMES, ByMode
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.parafac2.transform import fit_new_slices
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.results.base import Result
from steadfact.results.formatting import JsonObject, format_model_settings
from steadfact.results.state import Variable, register_saved_type

if TYPE_CHECKING:
    from matcouply.coupled_matrices import CoupledMatrixFactorization
    from tensorly.cp_tensor import CPTensor
    from tensorly.parafac2_tensor import Parafac2Tensor


@register_saved_type("parafac2_fit")
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Parafac2Fit(Parafac2Solution, Result):
    """A PARAFAC2 fit: Xᵢ ≈ B[i] · diag(weights · A[i]) · Cᵀ.

    The columns of `A`, `B[i]` and `C` have unit norm. Components are in order of decreasing weight, after
    any that `Fixed` specifies. All arrays are read-only.

    Attributes
    ----------
    weights : ndarray of shape (rank,)
        The scale of each component, in the units of the preprocessed data.
    relative_error : float
        ‖X − X̂‖ / ‖X‖, over the observed cells.
    objective : float
        ½ ‖X − X̂‖² plus the penalties.
    diagnostics : Diagnostics
        Explained variance, core consistency, leverage, feasibility gaps and a table of the starts.
    slice_index : ndarray of int
        The index of each fitted slice in the original data.
    total_slice_count : int
        The number of slices in the original data, of which a study fits subsets.
    labels : SliceLabels
        The labels of the slices, of each slice's rows and of the variables.
    preprocess : FittedPipeline
        The preprocessing of the data. Results are in its output units, and methods take raw data.
    status : Status
        How the selected run ended.
    iterations : int
        The number of iterations of the selected run.
    model : Parafac2 or None
        The model that was fitted. None for an imported fit or the result of `transform`.
    seed : int or None
        The seed of the starts. None if `model` is None, or with `init=`.

    Examples
    --------
    >>> import steadfact as sf
    >>> from steadfact.data.simulate import shifting_profiles
    >>> X, _ = shifting_profiles()
    >>> fit = sf.Parafac2(non_negative=True).fit(X, rank=2)
    >>> fit.A.shape, fit.B[0].shape, fit.C.shape
    ((25, 2), (20, 2), (35, 2))
    """

    def transform(self, data: DataLike) -> Self:
        """Fit new slices, with C and BᵢᵀBᵢ fixed.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            Raw slices with the fitted variables, or a single slice.

        Returns
        -------
        Parafac2Fit
            The fit of the new slices. It has this fit's `weights`, so both `A` are on one scale.
        """
        return fit_new_slices(self, data)

    def to_tensorly(self) -> "Parafac2Tensor":
        """Convert the fit for TensorLy.

        Returns
        -------
        Parafac2Tensor
            Its projections are exactly orthonormal, so its Bᵢ differ from `B` by the feasibility gap.
        """
        return conversion.to_parafac2_tensor(self)

    def to_matcouply(self) -> "CoupledMatrixFactorization":
        """Convert the fit for MatCoupLy.

        Returns
        -------
        CoupledMatrixFactorization
            With copies of `weights`, `A`, `B` and `C`.
        """
        return conversion.to_coupled_matrices(self)

    def to_tlviz(self) -> "CPTensor":
        """Convert the fit for the TLViz functions that take only factors, such as `factor_match_score`.

        Returns
        -------
        CPTensor
            Its second factor holds the stacked Bᵢ.
        """
        return conversion.to_stacked_cp_tensor(self)

    def projected(self, data: DataLike) -> "tuple[CPTensor, NDArray]":
        """Convert the fit and the data for the TLViz functions that take both, such as `core_consistency`.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The raw data that were fitted.

        Returns
        -------
        cp_tensor : CPTensor
            The factors (A, Δ, C), where Bᵢ = PᵢΔ.
        projected_slices : ndarray of shape (slices, rank, variables)
            The PᵢᵀXᵢ, with missing cells imputed by the model.
        """
        return conversion.project_slices(self, self.select_fitted_slices(data))

    @classmethod
    def from_tensorly(cls, decomposition: object, data: DataLike) -> Self:
        """Create a fit, with diagnostics, from a TensorLy decomposition.

        Parameters
        ----------
        decomposition : Parafac2Tensor or CPTensor
            A decomposition of `data`.
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The slices that were decomposed.

        Returns
        -------
        Parafac2Fit
            Its `converged` is False, because convergence is unknown.

        Raises
        ------
        ValueError
            If the shapes do not match the data, or if the BᵢᵀBᵢ differ by more than 1%.
        """
        slices, labels = to_slices(data)
        factors = conversion.parse_decomposition(decomposition, slices, "The decomposition")
        fit = assemble_fit(
            cls,
            conversion.create_imported_record(factors),
            slices=slices,
            labels=labels,
            slice_indices=np.arange(len(slices)),
            constraint_sets=ByMode._make(ConstraintSet(mode=mode) for mode in MODE_NAMES),
            pipeline=FittedPipeline(),
        )
        feasibility_gap = fit.diagnostics.feasibility_gaps["parafac2"]
        if feasibility_gap > MAX_IMPORTED_FEASIBILITY_GAP:
            raise ValueError(
                f"The decomposition is not PARAFAC2: its BᵢᵀBᵢ differ by {feasibility_gap:.2g} (relative). "
                "To obtain a PARAFAC2 model from it, pass it to Parafac2.fit as init=."
            )
        return fit

    @classmethod
    def from_matcouply(cls, decomposition: object, data: DataLike) -> Self:
        """Create a fit, with diagnostics, from a MatCoupLy decomposition.

        Parameters
        ----------
        decomposition : CoupledMatrixFactorization
            A decomposition of `data`.
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The slices that were decomposed.

        Returns
        -------
        Parafac2Fit
            Its `converged` is False, because convergence is unknown.
        """
        return cls.from_tensorly(decomposition, data)

    @override
    def to_dict(self) -> JsonObject:
        return presentation.to_json_object(self)

    @override
    def format_headline(self) -> list[str]:
        return presentation.format_headline(self)

    @override
    def describe_preprocessing(self) -> str:
        return f"The data were preprocessed by {self.preprocess!r}." if self.preprocess.steps else ""

    @override
    def describe_estimation(self) -> str:
        return presentation.describe_estimation(self)

    @override
    def describe_settings(self) -> dict[str, str]:
        fit_arguments = {"rank": str(self.rank), "preprocess": repr(self.preprocess), "seed": str(self.seed)}
        return format_model_settings(self.model) | fit_arguments

    @override
    def get_export_tables(self, data: DataLike | None = None) -> dict[str, pd.DataFrame]:
        return presentation.create_export_tables(self)

    @override
    def get_main_arrays(self) -> dict[str, Variable]:
        return presentation.create_main_arrays(self)
