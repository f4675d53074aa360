"""Checks on the result that a plot function receives."""

from typing import NoReturn


def get_point_estimate(result: object, function_name: str) -> object:
    """Return the fit itself, a study's fit, or a posterior's MAP."""
    fit = getattr(result, "point_estimate", result)
    if fit is None and result is not None:
        raise ValueError(
            f"No rank replicates, so the study has no fit. Pass study.refit(rank) to {function_name}."
        )
    return fit


def raise_unsupported_fit(fit: object, function_name: str, *supported_types: type) -> NoReturn:
    expected = " or a ".join(supported_type.__name__ for supported_type in supported_types)
    raise ValueError(
        f"{function_name} plots a {expected}, or a result that has one; got a {type(fit).__name__}."
    )


def require_fit[FitT](result: object, function_name: str, fit_type: type[FitT]) -> FitT:
    """Return the point estimate of `result`, which must be a `fit_type`."""
    fit = get_point_estimate(result, function_name)
    if not isinstance(fit, fit_type):
        raise_unsupported_fit(fit, function_name, fit_type)
    return fit
