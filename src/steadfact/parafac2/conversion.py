"""Conversion from and to the decompositions of TensorLy, MatCoupLy and TLViz."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from steadfact.data.validation.arrays import to_matrix
from steadfact.parafac2.factors import StackedFactors, compute_polar_factors, compute_square_root, count_rows
from steadfact.parafac2.run_record import RunRecord, StartResult
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.protocol import Status

if TYPE_CHECKING:
    from matcouply.coupled_matrices import CoupledMatrixFactorization
    from tensorly.cp_tensor import CPTensor
    from tensorly.parafac2_tensor import Parafac2Tensor

# A shape error lists the shapes of A, C and the first three Bᵢ.
_REPORTED_SHAPE_COUNT = 5


def _unpack_decomposition(decomposition: Any) -> tuple[Any, Any, list[Any], Any]:
    """Return the unvalidated weights, A, list of Bᵢ and C of any supported form."""
    parts = tuple(decomposition)
    # (A, B, C) begins with a matrix. The other forms begin with a vector of weights, or None.
    if len(parts) == 3 and np.ndim(parts[0]) == 2:
        parts = (None, parts)
    weights, (A, B, C), *remaining_parts = parts
    if remaining_parts:
        projections = remaining_parts[0]
        return weights, A, [P @ B for P in projections], C
    if np.ndim(B[0]) == 2:
        return weights, A, list(B), C
    return weights, A, [B] * len(A), C


def parse_decomposition(decomposition: object, slices: Sequence[NDArray], name: str) -> StackedFactors:
    """Validate a Parafac2Tensor, CPTensor, CoupledMatrixFactorization, a tuple like one, or (A, B, C).

    The weights are multiplied into A. `name` identifies the argument in error messages.
    """
    try:
        weights, raw_A, raw_B, raw_C = _unpack_decomposition(decomposition)
    except TypeError, ValueError, KeyError, IndexError:
        raise ValueError(
            f"{name} must be a PARAFAC2 or CP decomposition from steadfact, TensorLy or MatCoupLy, or "
            f"(A, B, C); got a {type(decomposition).__name__}."
        ) from None
    A, C, *B = (to_matrix(matrix, f"a factor of {name}") for matrix in (raw_A, raw_C, *raw_B))
    rank = A.shape[1]
    row_counts = count_rows(slices)
    actual_shapes = [matrix.shape for matrix in (A, C, *B)]
    expected_shapes = [(count, rank) for count in (len(slices), slices[0].shape[1], *row_counts.tolist())]
    if actual_shapes != expected_shapes or (weights is not None and np.shape(weights) != (rank,)):
        raise ValueError(
            f"Wrong shape: {name} does not match the data. A, C and the first Bᵢ have shapes "
            f"{actual_shapes[:_REPORTED_SHAPE_COUNT]}, and the data need "
            f"{expected_shapes[:_REPORTED_SHAPE_COUNT]}, with {rank} weights."
        )
    if weights is not None:
        A = A * np.asarray(weights, float)
    return StackedFactors(A=A, B=np.concatenate(B), C=C, row_counts=row_counts)


def create_imported_record(factors: StackedFactors) -> RunRecord:
    """Return a record for factors from another library, which have no loss, history or starts."""
    selected = StartResult(
        A=factors.A,
        B=factors.B,
        C=factors.C,
        Delta=factors.compute_Delta(),
        loss_history=np.zeros((0, 2)),
        feasibility_gaps=np.zeros(3),
        loss=np.nan,
        status=Status.IMPORTED,
        iterations=0,
    )
    return RunRecord(selected=selected, B=factors.B, starts=())


def _to_backend_tensors(*arrays: NDArray) -> list[NDArray]:
    """Return copies as tensors of TensorLy's current backend, which its functions require."""
    import tensorly

    return [tensorly.tensor(array.copy()) for array in arrays]


def _compute_projections(fit: Parafac2Solution) -> tuple[NDArray, list[NDArray]]:
    """Return Δ, and the exactly orthonormal Pᵢ for which PᵢΔ is nearest to Bᵢ."""
    Delta = compute_square_root(np.mean([B.T @ B for B in fit.B], axis=0))
    return Delta, compute_polar_factors([B @ Delta.T for B in fit.B])


def to_parafac2_tensor(fit: Parafac2Solution) -> Parafac2Tensor:
    """Return TensorLy's form, with exactly orthonormal Pᵢ."""
    from tensorly.parafac2_tensor import Parafac2Tensor

    Delta, projections = _compute_projections(fit)
    weights, *factors = _to_backend_tensors(fit.weights, fit.A, Delta, fit.C)
    return Parafac2Tensor((weights, factors, _to_backend_tensors(*projections)))


def to_coupled_matrices(fit: Parafac2Solution) -> CoupledMatrixFactorization:
    """Return MatCoupLy's form, with writable copies of the factors."""
    from matcouply.coupled_matrices import CoupledMatrixFactorization

    weights, A, C, *B = _to_backend_tensors(fit.weights, fit.A, fit.C, *fit.B)
    return CoupledMatrixFactorization((weights, [A, B, C]))


def to_stacked_cp_tensor(fit: Parafac2Solution) -> CPTensor:
    """Return a CP tensor whose second factor is the stacked Bᵢ, with unit-norm columns."""
    from tensorly.cp_tensor import CPTensor

    stacked_B = np.vstack(fit.B) / np.sqrt(len(fit.B))
    weights, *factors = _to_backend_tensors(fit.weights, fit.A, stacked_B, fit.C)
    return CPTensor((weights, factors))


def project_slices(fit: Parafac2Solution, slices: Sequence[NDArray]) -> tuple[CPTensor, NDArray]:
    """Return the CP tensor (A, Δ, C) and the PᵢᵀXᵢ that it models, with missing cells imputed."""
    from tensorly.cp_tensor import CPTensor

    Delta, projections = _compute_projections(fit)
    projected = [
        P.T @ np.where(np.isnan(X), reconstruction, X)
        for X, reconstruction, P in zip(slices, fit.reconstruct(), projections, strict=True)
    ]
    tensor, weights, *factors = _to_backend_tensors(np.stack(projected), fit.weights, fit.A, Delta, fit.C)
    return CPTensor((weights, factors)), tensor
