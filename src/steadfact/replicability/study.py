"""The result of a replicability study."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np
import pandas as pd
from jaxtyping import Float

from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_integer
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import (
    Criterion,
    Fit,
    Model,
    Problem,
    Status,
    UnitIndices,
    fit_full_data,
    validate_run,
)
from steadfact.replicability.criteria import compute_study_criteria, from_criterion_state, to_criterion_state
from steadfact.replicability.design import Design
from steadfact.replicability.jobs import FULL_DATA
from steadfact.replicability.problem_adapter import (
    adapt_problem,
    get_preprocessing_steps,
    has_optional_method,
    unwrap_problem,
)
from steadfact.replicability.rank_selection import RankSelection, summarize_selection
from steadfact.replicability.run_store import RunStore
from steadfact.replicability.selection_rule import RankSelector
from steadfact.replicability.study_text import (
    describe_rank_selection,
    format_decision,
    format_rank,
    format_split_half_result,
)
from steadfact.results.base import Result
from steadfact.results.formatting import JsonObject, format_model_settings, to_records
from steadfact.results.state import State, Variable, get_saved_type, register_saved_type
from steadfact.screening.exclusions import (
    Exclusion,
    build_exclusion_table,
    describe_exclusions,
    format_exclusion_notes,
)

_NON_SCORE_COLUMNS = ("rank", "repeat", "subset_a", "subset_b", "distinctness", "congruence")

# The lower quantile in the columns `p10` and `weakest_p10`.
_REPORTED_QUANTILE = 0.1
# A component replicates if this fraction of its pairs reach the threshold.
_MIN_COMPONENT_AGREEMENT_RATE = 0.9


@register_saved_type("study")
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Study[FitT: Fit](Result):
    """The result of `select_rank`. It is immutable: the tables and lists that it returns are copies.

    Attributes
    ----------
    model : Model
        The model that was studied.
    seed : int
        The seed of the splits and the starts.
    rule : str
        The selection rule, "default" or "published".
    rank : int or None
        The chosen rank, or None if no rank replicates.
    notes : tuple of str
        Reservations about the result, as sentences.
    """

    model: Model[FitT]
    seed: int
    rule: str
    rank: int | None
    notes: tuple[str, ...]
    _score_table: pd.DataFrame
    _run_table: pd.DataFrame
    _component_scores: dict[int, Float[np.ndarray, "pair component"]]  # by rank
    _problem: Problem[FitT]  # converts runs to fits
    _run_store: RunStore
    _exclusion_table: pd.DataFrame

    @property
    def design(self) -> Design:
        """The folds, repeats and subsets."""
        return self._run_store.design

    @property
    def ranks(self) -> list[int]:
        """The ranks that were fitted."""
        return list(self._run_store.ranks)

    @property
    def subsets(self) -> list[UnitIndices]:
        """The indices of each subset's units in the data."""
        return list(self.design.subsets)

    @property
    def scores(self) -> pd.DataFrame:
        """A row per pair of subsets: rank, repeat, subset_a, subset_b, `score_names` and distinctness."""
        return self._score_table.copy()

    @property
    def runs(self) -> pd.DataFrame:
        """A row per rank and subset: the status, loss, iterations and held_out score of its best run."""
        return self._run_table.copy()

    @property
    def excluded(self) -> pd.DataFrame:
        """The axis, position, label and reason of each row, slice or column that screening excluded."""
        return self._exclusion_table.copy()

    @property
    def score_names(self) -> list[str]:
        """The columns of `scores` that hold factor match scores."""
        return [name for name in self._score_table.columns if name not in _NON_SCORE_COLUMNS]

    @cached_property
    def _selection(self) -> RankSelection:
        return summarize_selection(RankSelector(self._score_table, self._run_table, self.design), self.rule)

    @property
    def threshold(self) -> float:
        """The agreement that a rank must reach, under this rule and design."""
        return self._selection.threshold

    @property
    def close(self) -> tuple[int | None, ...]:
        """The other choices of a slightly stricter or more tolerant rule. Empty if the choice is clear."""
        return tuple(self._selection.alternative_ranks)

    @cached_property
    def _criteria(self) -> dict[str, Criterion]:
        criteria = compute_study_criteria(self._selection.table, self._score_table)
        if has_optional_method(self._problem, "criteria"):
            fits = {
                rank: self._problem.result(*self._run_store.get_run(self._problem, rank, FULL_DATA))
                for rank in self.ranks
                if self._run_store.get_status(rank, FULL_DATA).usable
            }
            criteria |= self._problem.criteria(fits)
        return criteria

    @property
    def choices(self) -> dict[str, int | None]:
        """The rank that each rule, and each other criterion, selects."""
        rank_by_criterion = {name: criterion.choice for name, criterion in self._criteria.items()}
        return self._selection.rank_by_rule | rank_by_criterion

    @property
    def eigenvalues(self) -> pd.DataFrame | None:
        """The correlation matrix's eigenvalues and the 95th percentiles of noise's, if the model has them."""
        criterion = self._criteria.get("parallel")
        return None if criterion is None or criterion.details is None else criterion.details.copy()

    @cached_property
    def fit(self) -> FitT | None:
        """The chosen rank, fitted to the full data. None if no rank replicates."""
        return None if self.rank is None else self.refit(self.rank)

    @property
    @override
    def point_estimate(self) -> FitT | None:
        has_fit = self.rank is not None and self._run_store.get_status(self.rank, FULL_DATA).usable
        return self.fit if has_fit else None

    @property
    def _unfitted_pipeline(self) -> FittedPipeline:
        """The preprocessing steps, only for describing them. Each subset fitted its own."""
        return FittedPipeline(steps=get_preprocessing_steps(self._problem))

    def _validate_fitted_rank(self, rank: int) -> None:
        if rank not in self.ranks:
            raise ValueError(f"The study did not fit rank {rank!r}; it has {self.ranks}.")

    def refit(self, rank: int) -> FitT:
        """Return the fit of any rank to the full data.

        Parameters
        ----------
        rank : int
            If it is not one of `ranks`, it is fitted now.

        Returns
        -------
        FactorFit or Parafac2Fit
            The result of the model's `fit` with the study's seed and preprocessing, without `excluded`.
        """
        if validate_integer("rank", rank, 1) not in self.ranks:
            return fit_full_data(self._problem, rank, self.seed, self.design.retained_units)
        job, run = self._run_store.get_run(self._problem, rank, FULL_DATA)
        validate_run(job, run)
        return self._problem.result(job, run)

    def subset_fit(self, rank: int, i: int) -> FitT:
        """Return the fit of one subset. A fit that was evicted to save memory is recomputed.

        Parameters
        ----------
        rank : int
            One of `ranks`.
        i : int
            An index into `subsets`.

        Returns
        -------
        FactorFit or Parafac2Fit
            The best start that the study found on this subset.
        """
        self._validate_fitted_rank(rank)
        subset_index = validate_integer("i", i, 0)
        if subset_index >= len(self.subsets):
            raise ValueError(f"The study has {len(self.subsets)} subsets, numbered from 0; got i={i}.")
        job, run = self._run_store.get_run(self._problem, rank, subset_index)
        if not run.status.usable:
            raise ValueError(
                f"Every start failed on subset {i} at rank {rank}: the best {run.status.explanation}."
            )
        return self._problem.result(job, run)

    def component_scores(self, rank: int | None = None) -> pd.DataFrame:
        """Return each component's score in each pair of subsets.

        Parameters
        ----------
        rank : int, optional
            One of `ranks`. By default, the chosen rank.

        Returns
        -------
        DataFrame
            A row per pair, indexed like `scores`, and a column per component of `refit(rank)`, from 1.
        """
        if rank is None:
            rank = self.rank
        if rank is None:
            raise ValueError(f"No rank was chosen. Pass one of {self.ranks} as rank=.")
        self._validate_fitted_rank(rank)
        pair_index = self._score_table.index[self._score_table["rank"] == rank]
        component_index = pd.RangeIndex(1, rank + 1, name="component")
        return pd.DataFrame(self._component_scores[rank], pair_index, component_index, copy=True)

    def components(self, rank: int | None = None) -> pd.DataFrame:
        """Summarize which components replicate.

        Parameters
        ----------
        rank : int, optional
            One of `ranks`. By default, the chosen rank.

        Returns
        -------
        DataFrame
            A row per component of `refit(rank)`: its median score, its 10th percentile, the fraction of pairs
            that reach `threshold`, and whether that fraction is at least 90%.
        """
        scores = self.component_scores(rank)
        agreement_rate = (scores >= self.threshold).mean()
        return pd.DataFrame(
            {
                "median": scores.median(),
                "p10": scores.quantile(_REPORTED_QUANTILE),
                "pairs_agreeing": agreement_rate,
                "replicates": agreement_rate >= _MIN_COMPONENT_AGREEMENT_RATE,
            }
        )

    def _build_decision_table(self) -> pd.DataFrame:
        table = self._selection.table.filter(["replicates", "gain", "agreement"])
        close_ranks = [*self.close, self.rank] if self.close else []
        return table.assign(close=table.index.isin(close_ranks))

    def _build_score_summary(self) -> pd.DataFrame:
        scores_by_rank = self._score_table.groupby("rank")
        table = scores_by_rank[[*self.score_names, "distinctness"]].median()
        table["weakest_p10"] = scores_by_rank["weakest"].quantile(_REPORTED_QUANTILE)
        is_converged = self._run_table["status"] == Status.CONVERGED.name.lower()
        table["converged"] = is_converged.groupby(self._run_table["rank"]).mean()
        return table.assign(pairs_agreeing=self._selection.table["pairs_agreeing"])

    def _build_criteria_table(self) -> pd.DataFrame:
        columns = {
            name: pd.Series(criterion.values, dtype=float) for name, criterion in self._criteria.items()
        }
        return self._selection.table[["published"]].assign(**columns)

    @override
    def summary(self) -> pd.DataFrame:
        """Summarize each rank.

        Returns
        -------
        DataFrame
            A row per rank. It starts with the decision, `replicates`, and the evidence for it. `gain` is the
            held-out log-likelihood over the best lower rank, if the model has one. `agreement` is the lower
            quartile of the score that the rule reads, over the pairs of subsets. Then come `close`, the
            medians of `score_names` and `distinctness`, `weakest_p10`, `converged`, `pairs_agreeing`,
            `published` and each other criterion.
        """
        return self._build_decision_table().join([self._build_score_summary(), self._build_criteria_table()])

    def _format_decision(self) -> list[str]:
        lines = [*format_decision(self._selection, self.rank), f"{self.design}, seed {self.seed}."]
        if self.rank is None:
            return lines
        if "congruence" in self._score_table:
            is_chosen = self._score_table["rank"] == self.rank
            lines.append(format_split_half_result(self._score_table["congruence"][is_chosen]))
        if {"span", "span_c"} & set(self._score_table) and not self.components()["replicates"].all():
            lines.append("The components replicate together, but not all of them do singly: see their table.")
        return lines

    @override
    def format_headline(self) -> list[str]:
        return [*self._format_decision(), *self.notes]

    @override
    def format_anonymous_headline(self) -> list[str]:
        # The notes start with those on the exclusions.
        exclusion_notes = format_exclusion_notes(self._exclusion_table, has_row_labels=False)
        return [*self._format_decision(), *exclusion_notes, *self.notes[len(exclusion_notes) :]]

    @override
    def get_display_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"": self._build_decision_table()}
        if self.rank is not None:
            tables[f"Components at rank {self.rank}"] = self.components()
        tables["Scores of the pairs of subsets"] = self._build_score_summary()
        choices = [f"{name} {format_rank(rank)}" for name, rank in self.choices.items() if name != self.rule]
        tables[f"Other criteria, which choose: {', '.join(choices)}"] = self._build_criteria_table()
        return tables

    @override
    def get_export_tables(self, data: DataLike | None = None) -> dict[str, pd.DataFrame]:
        tables = {
            "ranks": self.summary(),
            "pairs": self.scores.set_index("rank"),
            "runs": self.runs.set_index("rank"),
        }
        if self.rank is not None:
            tables["components"] = self.components()
        fit = self.point_estimate
        return tables | fit.get_export_tables(data) if isinstance(fit, Result) else tables

    @override
    def get_main_arrays(self) -> dict[str, Variable]:
        fit = self.point_estimate
        return fit.get_main_arrays() if isinstance(fit, Result) else {}

    @override
    def to_dict(self) -> JsonObject:
        """Convert the result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The keys `rank`, `close`, `choices`, `rule`, `threshold`, `ranks`, `design`, `folds`, `repeats`,
            `seed` and `notes`, and the tables' rows under `summary`, `components`, `scores` and `excluded`.
        """
        return {
            "rank": self.rank,
            "close": list(self.close),
            "choices": self.choices,
            "rule": self.rule,
            "threshold": self.threshold,
            "ranks": self.ranks,
            "design": str(self.design),
            "folds": self.design.folds,
            "repeats": self.design.repeats,
            "seed": self.seed,
            "notes": list(self.notes),
            "summary": to_records(self.summary().reset_index()),
            "components": [] if self.rank is None else to_records(self.components().reset_index()),
            "scores": to_records(self._score_table),
            "excluded": to_records(self._exclusion_table),
        }

    @override
    def describe_preprocessing(self) -> str:
        sentences = describe_exclusions(self._exclusion_table)
        if self._unfitted_pipeline.steps:
            pipeline = self._unfitted_pipeline
            sentences.append(f"The data were preprocessed by {pipeline!r}, fitted to each subset alone.")
        return " ".join(sentences)

    @override
    def describe_estimation(self) -> str:
        text = describe_rank_selection(self.ranks, self.design, self._selection, self.rank)
        fit = self.point_estimate
        return f"{text} {fit.describe_estimation()}".rstrip() if isinstance(fit, Result) else text

    @override
    def describe_settings(self) -> dict[str, str]:
        return format_model_settings(self.model) | {
            "ranks": str(self.ranks),
            "design": str(self.design),
            "rule": self.rule,
            "preprocess": repr(self._unfitted_pipeline),
            "seed": str(self.seed),
        }

    def to_state(self) -> State:
        """Return the saved state, with the derived values that depend on the release or on a user's code.

        Returns
        -------
        dict
            The input of `from_state`.
        """
        problem = unwrap_problem(self._problem)
        state: State = {
            "model": self.model,
            "seed": self.seed,
            "rule": self.rule,
            "rank": self.rank,
            "notes": self.notes,
            "scores": self._score_table,
            "runs": self._run_table,
            "component_scores": self._component_scores,
            "problem": problem,
            "run_store": self._run_store,
            "selection": self._selection,
            "exclusions": self._exclusion_table.to_numpy().tolist(),
        }
        # A study can be saved even if its criteria or its fit to the full data cannot be computed.
        with suppress(ValueError):
            state["criteria"] = {name: to_criterion_state(item) for name, item in self._criteria.items()}
        with suppress(ValueError):
            # A fit of an unregistered class loads as a placeholder, but a registered problem can rebuild it.
            if get_saved_type(type(self.fit)) or not get_saved_type(type(problem)):
                state["fit"] = self.fit
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved study. Derived values that the state lacks are computed on first use.

        Parameters
        ----------
        state : dict
            The output of `to_state`.

        Returns
        -------
        Study
            The study.
        """
        study = cls(
            model=state["model"],
            seed=state["seed"],
            rule=state["rule"],
            rank=state["rank"],
            notes=tuple(state["notes"]),
            _score_table=state["scores"],
            _run_table=state["runs"],
            _component_scores=state["component_scores"],
            _problem=adapt_problem(state["problem"]),
            _run_store=state["run_store"],
            _exclusion_table=build_exclusion_table(Exclusion(*row) for row in state.get("exclusions", ())),
        )
        cached_values = vars(study)
        cached_values["_selection"] = state["selection"]
        if "criteria" in state:
            cached_values["_criteria"] = {
                name: from_criterion_state(item) for name, item in state["criteria"].items()
            }
        if "fit" in state:
            cached_values["fit"] = state["fit"]
        return study
