"""Support for problems that have the required members of `Problem` without inheriting from it."""

import warnings
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from inspect import getattr_static, isroutine
from typing import Any

from steadfact.protocol import (
    OPTIONAL_METHODS,
    Criterion,
    Factor,
    Fit,
    Job,
    Problem,
    RankLimit,
    Run,
    Splitting,
    UnitIndices,
)

_REQUIRED_MEMBERS = ("n_units", "splitting", "rank_limit", "solve", "result")
# The difflib ratio from which a name counts as a misspelling. Heuristic: "criterion" has 0.82 against
# "criteria", and "get_data" has 0.71 against "cut_data".
_MIN_NAME_SIMILARITY = 0.8


class ProblemAdapter[FitT: Fit](Problem[FitT]):
    """Delegate to a duck-typed problem, and use the defaults of `Problem` for the members that it lacks.

    The constructor does not access `wrapped`, which is a placeholder in a study that was loaded from a file.
    """

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def _get_provider(self, method_name: str) -> Any:
        """Return the object that provides an optional method."""
        return self.wrapped if hasattr(self.wrapped, method_name) else super()

    @property
    def n_units(self) -> int:
        return self.wrapped.n_units

    @property
    def splitting(self) -> Splitting:
        return self.wrapped.splitting

    def rank_limit(self, keep: UnitIndices) -> RankLimit:
        return self.wrapped.rank_limit(keep)

    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        return self.wrapped.solve(jobs)

    def result(self, job: Job, run: Run) -> FitT:
        return self.wrapped.result(job, run)

    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        return self._get_provider("held_out").held_out(job, run, left_out)

    def criteria(self, fits: dict[int, FitT]) -> dict[str, Criterion]:
        return self._get_provider("criteria").criteria(fits)

    def components(self, job: Job, fit: FitT) -> dict[str, list[Factor]]:
        return self._get_provider("components").components(job, fit)

    def cut_data(self, job: Job) -> object:
        return self._get_provider("cut_data").cut_data(job)

    def memory(self, job: Job) -> tuple[int, int]:
        return self._get_provider("memory").memory(job)


def adapt_problem(problem: object) -> Problem:
    """Return `problem` itself if it inherits from `Problem`, and otherwise an adapter."""
    return problem if isinstance(problem, Problem) else ProblemAdapter(problem)


def unwrap_problem(problem: Problem) -> object:
    """Return the object that the model's `prepare` returned."""
    return problem.wrapped if isinstance(problem, ProblemAdapter) else problem


def get_preprocessing_steps(problem: Problem) -> tuple[object, ...]:
    """Return the problem's `steps`, unless it uses that name for something else, such as a step count."""
    steps = getattr(unwrap_problem(problem), "steps", ())
    return tuple(steps) if isinstance(steps, tuple | list) else ()


def has_optional_method(problem: Problem, method_name: str) -> bool:
    """Return whether the problem has its own implementation of an optional method."""
    method = getattr(unwrap_problem(problem), method_name, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(Problem, method_name)


def _is_similar_name(name: str, method_name: str) -> bool:
    actual = name.replace("_", "").lower()
    expected = method_name.replace("_", "")
    # A longer name, such as fit_components, is a helper and not a misspelling.
    has_similar_length = abs(len(actual) - len(expected)) <= 1
    return has_similar_length and SequenceMatcher(None, actual, expected).ratio() >= _MIN_NAME_SIMILARITY


def validate_problem(problem: Problem) -> None:
    """Raise ValueError if a required member is missing, and warn if an optional method looks misspelled."""
    original = unwrap_problem(problem)
    class_name = type(original).__name__
    member_names = dir(original)
    # `dir` evaluates no property, and `hasattr` also finds the members that `__getattr__` provides.
    missing_names = [
        name for name in _REQUIRED_MEMBERS if name not in member_names and not hasattr(original, name)
    ]
    if missing_names:
        raise ValueError(
            f"The model's prepare returned a {class_name}, which lacks {', '.join(missing_names)}. "
            "It must have the required members of steadfact.protocol.Problem."
        )
    public_methods = [
        name
        for name in member_names
        if not name.startswith("_")
        and name not in OPTIONAL_METHODS
        and isroutine(getattr_static(original, name, None))
    ]
    for method_name in OPTIONAL_METHODS:
        similar_names = [name for name in public_methods if _is_similar_name(name, method_name)]
        if similar_names and not has_optional_method(problem, method_name):
            warnings.warn(
                f"{class_name} defines {similar_names[0]}, which a study does not call, and does not define "
                f"{method_name}, so the default is used. Rename the method to {method_name} if it implements "
                f"Problem.{method_name}; otherwise start its name with an underscore.",
                stacklevel=3,
            )
