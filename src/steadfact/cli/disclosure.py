"""What each written file discloses about the rows of the data."""

import steadfact as sf

_ROWS = "the rows of the data"


def _has_saved_rows(fit: sf.FactorFit) -> bool:
    """Return whether the fit retains the rows, standardized or not, instead of only their correlations."""
    from steadfact.factor.sufficient_statistics import SufficientStatistics

    training_data = fit.training_data
    if not isinstance(training_data, SufficientStatistics):
        return True
    is_wide = training_data.n <= len(training_data.mean)
    return is_wide or training_data.incomplete is not None


def _describe_saved_rows(result: sf.results.Result) -> str | None:
    if isinstance(result, sf.Parafac2Fit):
        return "the scores and labels of the slices and their rows"
    if not isinstance(result, sf.FactorFit) or _has_saved_rows(result):
        return _ROWS
    return "the labels of the empty rows" if result.empty_rows else None


def describe_disclosure(option: str, result: sf.results.Result, *, include_data: bool) -> str | None:
    """Describe what the output `option` of a result of raw rows holds of them, or return None if nothing."""
    if option == "out":
        return _describe_saved_rows(result)
    if option == "arviz":
        return _ROWS
    if not include_data:
        return None
    if result.point_estimate is None:
        # The report still quotes the reader's notes.
        return "the labels of any slices or rows that the notes name" if option == "report" else None
    if option == "tables":
        return f"the scores and labels of {_ROWS}, and any covariates"
    return f"{_ROWS}, their labels and their covariates"
