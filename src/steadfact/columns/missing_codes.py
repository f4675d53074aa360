"""Masking of the codes for a missing value that `missing=` declares, such as -99."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.identifiers import has_only_integers
from steadfact.columns.names import is_identifier_name
from steadfact.columns.number_parsing import is_number, is_numeric
from steadfact.columns.rating_scale import DISTANT_CODES, MAX_LEVEL, MIN_BLOCK_SIZE, SMALL_CODES
from steadfact.columns.selection import find_columns, matches_any_column
from steadfact.data.labels import join_labels
from steadfact.data.read_options import ReadOptions

# All thresholds in this module are heuristic.
# The density of a column's values is estimated within this fraction of its range on each side of a code.
_WINDOW_FRACTION = 0.1
# A code is a plausible measurement if at least this many cells are expected to have its value,
_MIN_EXPECTED_COUNT = 0.05
# and if it occurs no more than this many standard deviations too often.
_MAX_EXCESS = 4


def get_numeric_codes(codes: Iterable[object]) -> list[float]:
    """Return those of `codes` that are numbers."""
    texts = [str(code).strip() for code in codes]
    return [float(text.replace(",", ".").replace("−", "-")) for text in texts if is_number(text)]


def validate_code_patterns(names: Iterable[Hashable], options: ReadOptions) -> None:
    """Raise ValueError if codes are declared for a column that neither `names` nor `attach` has."""
    find_columns(list(options.column_missing), [*names, *options.attached_columns], "missing")


def assign_declared_codes(
    names: Sequence[Hashable] | pd.Index, options: ReadOptions
) -> dict[Hashable, tuple]:
    """Return the codes that are declared for chosen columns, by the name of the column."""
    codes_by_name: dict[Hashable, tuple] = {}
    for pattern, codes in options.column_missing.items():
        if matches_any_column(pattern, names):
            for index in find_columns([pattern], names, "missing"):
                codes_by_name[names[index]] = (*codes_by_name.get(names[index], ()), *codes)
    return codes_by_name


def mask_text_codes(column: pd.Series, codes: Sequence[object]) -> pd.Series:
    """Return a text column with NaN in place of `codes`."""
    return column.mask(column.astype(str).str.strip().isin(list(map(str, codes)))) if codes else column


def find_codes(values: NDArray, codes: Iterable[object]) -> NDArray[np.bool_]:
    """Return which of `values` equal one of the numeric `codes`."""
    # The comparison uses the data's precision, because -99.9 in float32 differs from -99.9 in float64.
    dtype = values.dtype if values.dtype.kind == "f" else float
    return np.isin(values, np.array(get_numeric_codes(codes), dtype))


def _estimate_expected_count(code: float, other_values: NDArray) -> float:
    """Return how many measurements would equal `code`, given the values on both sides of it."""
    levels = np.unique(other_values[np.isfinite(other_values)]).astype(float)
    if len(levels) < 2:
        return 0
    resolution = np.diff(np.union1d(levels, [code])).min()
    window = max(resolution, _WINDOW_FRACTION * np.ptp(np.percentile(levels, [5, 95])))
    below_count = np.count_nonzero((other_values >= code - window) & (other_values < code))
    above_count = np.count_nonzero((other_values <= code + window) & (other_values > code))
    return (below_count + above_count) * resolution / (2 * window) if below_count and above_count else 0


def _find_plausible_columns(values: NDArray, code: float, is_code: NDArray[np.bool_]) -> dict[int, bool]:
    """Return the columns in which `code` could be a measurement, and whether it could also be a code."""
    code_counts = find_codes(values, [code]).sum(0)
    has_lower, has_higher = ((values < code) & ~is_code).any(0), ((values > code) & ~is_code).any(0)
    plausible = {}
    if 0 < code <= MAX_LEVEL:
        # A code that is detached from the answers of some items may be the last level of others.
        is_adjacent = ((abs(values - code) == 1) & ~is_code).any(0) & (code_counts > 0)
        is_detached = (code_counts > 0) & ~is_adjacent
        is_distant = is_detached & ~((abs(values - code) == 2) & ~is_code).any(0)
        # A few skewed items that lack their highest level are no evidence of a shorter scale.
        has_shorter_scale = is_distant.sum() >= MIN_BLOCK_SIZE or is_detached.sum() > is_adjacent.sum()
        is_last_level = is_adjacent & ~has_higher & has_shorter_scale
        plausible = dict.fromkeys(np.flatnonzero(is_last_level).tolist(), True)
        plausible |= dict.fromkeys(np.flatnonzero(is_adjacent & ~has_lower).tolist(), False)

    for index in np.flatnonzero(has_lower & has_higher & (code_counts > 0)).tolist():
        other_values = values[~is_code[:, index], index]
        if (
            np.isin(other_values[other_values > code], (*SMALL_CODES[1:], *DISTANT_CODES)).all()
            and code >= SMALL_CODES[0]
        ):
            continue
        expected_count = _estimate_expected_count(code, other_values)
        is_frequent = code_counts[index] > 2 * expected_count + _MAX_EXCESS * np.sqrt(expected_count) + 1
        # Among fractions, a frequent round number is a code.
        if expected_count >= _MIN_EXPECTED_COUNT and (not is_frequent or has_only_integers(other_values)):
            plausible[index] = bool(is_frequent)
    return plausible


def mask_numeric_codes(
    values: NDArray, names: Sequence[Hashable], options: ReadOptions, *, is_fitted: bool = True
) -> tuple[NDArray, list[str]]:
    """Return `values` with NaN in place of the declared codes, and notes on those that were kept.

    A code that is declared for all columns is kept where it lies among a column's measurements. If it
    `is_fitted` there and is too frequent, or occurs nowhere else, that is ambiguous and raises ValueError.
    """
    general_codes = get_numeric_codes(options.missing)
    codes_by_name = assign_declared_codes(names, options)
    if not general_codes and not codes_by_name:
        return values, []
    is_chosen_code = np.zeros(values.shape, bool)
    for index, name in enumerate(names):
        if name in codes_by_name:
            is_chosen_code[:, index] = find_codes(values[:, index], codes_by_name[name])
    is_code = find_codes(values, general_codes) | is_chosen_code

    is_masked = is_chosen_code
    notes = []
    for code in general_codes:
        is_this_code = find_codes(values, [code]) & ~is_chosen_code
        plausible = _find_plausible_columns(values, code, is_code)
        plausible_indices = [index for index in plausible if is_this_code[:, index].any()]
        is_this_code[:, plausible_indices] = False
        is_masked = is_masked | is_this_code
        if not plausible_indices:
            continue
        labels = join_labels(names[index] for index in plausible_indices)
        remedy = f"declare it for chosen columns, as in missing={f'{names[plausible_indices[0]]}={code:g}'!r}"
        if is_fitted and (not is_this_code.any() or any(plausible[index] for index in plausible_indices)):
            raise ValueError(
                f"The code {code:g} lies among the other values of {labels}, where it could be a "
                f"measurement. Instead of missing={code:g}, {remedy}, or missing='*={code:g}' for all."
            )
        notes.append(
            f"Kept {code:g} in {labels}, where it lies among the other values. To mask it, {remedy}."
        )
    return np.where(is_masked, np.nan, values), notes


def mask_covariate_codes(covariates: pd.DataFrame, first_column: str | None, options: ReadOptions) -> None:
    """Replace the declared codes with NaN, in place. Keys are exempt: participant 99 is not missing."""
    if not options.missing and not options.column_missing:
        return
    key_names = (options.index, options.slices, options.names)
    codes_by_name = assign_declared_codes(covariates.columns, options)
    for name, column in list(covariates.items()):
        if is_identifier_name(str(name)) or name in key_names or (name == first_column and column.is_unique):
            continue
        if is_numeric(column):
            values = column.to_numpy(float, na_value=np.nan)[:, None]
            masked, _ = mask_numeric_codes(values, [name], options, is_fitted=False)
            covariates[name] = column.mask(np.isnan(masked[:, 0]))
        else:
            covariates[name] = mask_text_codes(column, (*options.missing, *codes_by_name.get(name, ())))
