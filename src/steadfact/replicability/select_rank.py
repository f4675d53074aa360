"""Running a replicability study."""

import os
import warnings
from collections.abc import Iterable
from inspect import signature
from itertools import islice
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from steadfact.columns.data_frames import classify_data_frame
from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike
from steadfact.data.unit_labels import extract_covariates
from steadfact.data.validation.scalars import parse_byte_count, validate_choice, validate_integer
from steadfact.preprocess.pipeline import PreprocessLike
from steadfact.protocol import Fit, FitWarning, Model, Problem
from steadfact.replicability.checkpoint import open_checkpoint
from steadfact.replicability.checkpoint_header import StudyInputs
from steadfact.replicability.dependence import resolve_dependence
from steadfact.replicability.execution import validate_executor
from steadfact.replicability.problem_adapter import adapt_problem, validate_problem
from steadfact.replicability.rank_search import MAX_SEARCHED_RANK, group_searched_ranks, is_gain_tapering
from steadfact.replicability.run_collector import RunCollector
from steadfact.replicability.selection_rule import RULES
from steadfact.replicability.splits import Splitter, create_design
from steadfact.replicability.study import Study
from steadfact.replicability.study_runner import StudyRunner
from steadfact.replicability.study_text import (
    format_limit_notes,
    format_no_rank_notes,
    format_range_notes,
    format_status_notes,
)
from steadfact.screening.exclusions import build_exclusion_table, format_exclusion_notes, screen_problem

if TYPE_CHECKING:
    from distributed import Client

#: The limit on the length of `ranks`, which guards against an endless iterator.
MAX_RANKS = 10_000
# `memory` is divided equally among the fits in progress, the finished fits, and the allocator's overhead.
_MEMORY_PART_COUNT = 3


def _validate_ranks(ranks: Iterable[int]) -> list[int]:
    """Return the distinct ranks in ascending order."""
    if not isinstance(ranks, Iterable) or isinstance(ranks, str):
        raise ValueError(f"ranks must list the ranks to try, such as range(1, 9); got {ranks!r}.")
    rank_list = [validate_integer("each rank", rank, 1) for rank in islice(ranks, MAX_RANKS + 1)]
    if not 0 < len(rank_list) <= MAX_RANKS:
        defect = "too long" if rank_list else "empty"
        raise ValueError(f"ranks must hold from 1 to {MAX_RANKS} ranks; it is {defect}.")
    return sorted(set(rank_list))


def _prepare_problem(model: Model, data: DataLike, options: dict[str, object]) -> Problem:
    try:
        signature(model.prepare).bind(data, **options)
    except TypeError:
        argument_names = " and ".join(options) or "the data"
        raise ValueError(f"This model's prepare does not take {argument_names}.") from None
    return adapt_problem(model.prepare(data, **options))


def select_rank[FitT: Fit](
    model: Model[FitT],
    data: DataLike,
    ranks: Iterable[int] | None = None,
    *,
    folds: int | None = None,
    repeats: int | None = None,
    stratify: ArrayLike | str | None = None,
    groups: ArrayLike | str | None = None,
    blocks: int | None = None,
    splitter: Splitter | None = None,
    mode: str | int | None = None,
    preprocess: PreprocessLike = None,
    screen: bool = True,
    rule: str = "default",
    memory: int | str = "1GB",
    checkpoint: str | os.PathLike[str] | None = None,
    executor: "Client | None" = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Study[FitT]:
    """Refit a model on subsets of the data, compare the components, and choose the rank that replicates.

    Parameters
    ----------
    model : FactorAnalysis, Parafac2 or Model
        Any model that follows `steadfact.protocol`.
    data : array_like, DataFrame, Dataset or slices
        Any data that the model's `fit` accepts.
    ranks : iterable of int, optional
        The ranks to fit. By default, ranks are fitted from 1 until two in a row add no evidence, up to 50.
        The study stops at the highest that the subsets allow.
    folds : int, optional
        The number of folds. Each subset omits one, so 2 gives disjoint halves. By default, the model decides.
    repeats : int, optional
        The number of independent splits into folds.
    stratify : array_like or str, optional
        A class label for each unit, or the name of a covariate or column. Each class is distributed evenly
        over the folds.
    groups : array_like or str, optional
        A group label for each unit, or the name of a covariate or column. Each group stays in one fold.
        Without `blocks` or `splitter`, the default is a repeating subject identifier.
    blocks : int, optional
        The number of neighbouring units that stay in one fold; 1 declares the units independent. By
        default, serially dependent rows are split in blocks.
    splitter : scikit-learn splitter, optional
        Replaces `folds`, `repeats` and `blocks`. Its training sets are the subsets.
    mode : str or int, optional
        The axis to split: "rows" (the default) or "columns" of a table, or PARAFAC2's "A", "B" or "C".
    preprocess : str, step, transformer, callable or list of these, optional
        Steps that are fitted to each subset separately; see `steadfact.preprocess`.
    screen : bool, default True
        Whether to exclude outlying rows, duplicated rows, and columns that are computed from others. They are
        listed in `Study.excluded`.
    rule : {"default", "published"}
        The selection rule. "published" requires the 10th percentile of FMS_C, or else of FMS, to reach 0.9.
    memory : int or str, default "1GB"
        The budget for the fits in progress and their results: bytes, or text such as "4GB".
    checkpoint : path, optional
        A file to which each fit is appended. Run the same study again to resume from it.
    executor : distributed.Client, optional
        A Dask client that runs the fits.
    seed : int, default 0
        Determines the splits and the starts.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown in a terminal or a notebook.

    Returns
    -------
    Study
        The chosen rank, the scores of every pair of subsets, and the fits.

    Warns
    -----
    FitWarning
        With the reservations in `notes`, or if a checkpoint is damaged or comes from another release.

    References
    ----------
    Erdős et al. (2025), doi:10.1101/2025.11.22.689760, for the published rule.

    Examples
    --------
    >>> import steadfact as sf
    >>> from steadfact.data.simulate import shifting_profiles
    >>> X, _ = shifting_profiles()
    >>> sf.select_rank(sf.Parafac2(non_negative=True), X, ranks=range(1, 4)).rank
    2
    """
    if isinstance(model, type) or not hasattr(model, "prepare"):
        raise ValueError("The first argument must be a model, such as FactorAnalysis() or Parafac2().")
    is_search = ranks is None
    requested_ranks = _validate_ranks(range(1, MAX_SEARCHED_RANK + 1) if ranks is None else ranks)
    seed = validate_integer("seed", seed, 0)
    max_bytes = parse_byte_count("memory", memory) // _MEMORY_PART_COUNT
    validate_choice("rule", rule, RULES)
    if not isinstance(screen, bool):
        raise ValueError(f"screen must be True or False; got {screen!r}.")
    validate_executor(executor)

    if getattr(model, "classifies_columns", False):
        data = classify_data_frame(data, [stratify, groups])
    # A checkpoint identifies a file without labels by its array, so that it also resumes with that array.
    unlabeled_data = data.unlabeled_data if isinstance(data, Dataset) else None
    values, covariates = extract_covariates(data, {"stratify": stratify, "groups": groups})
    all_options: dict[str, object] = {"mode": mode, "preprocess": preprocess}
    options = {name: value for name, value in all_options.items() if value is not None}
    problem = _prepare_problem(model, values, options)
    validate_problem(problem)
    problem, subject_groups = resolve_dependence(
        problem,
        data,
        groups=covariates["groups"],
        blocks=blocks,
        has_splitter=splitter is not None,
        mode=mode,
    )
    problem, excluded_units, exclusions = screen_problem(problem, is_enabled=screen)
    exclusion_table = build_exclusion_table(exclusions)
    notes = format_exclusion_notes(exclusion_table)
    design = create_design(
        problem.n_units,
        problem.splitting,
        folds=folds,
        repeats=repeats,
        stratify=covariates["stratify"],
        groups=covariates["groups"] if subject_groups is None else subject_groups.codes,
        subject_name=None if subject_groups is None else subject_groups.subject_name,
        blocks=blocks,
        splitter=splitter,
        excluded_units=tuple(excluded_units.tolist()),
        rows_per_unit=problem.rows_per_unit,
        seed=seed,
    )
    limit = min(map(problem.rank_limit, design.subsets))
    candidate_ranks = [rank for rank in requested_ranks if rank <= limit.rank]
    if not candidate_ranks:
        message = f"Rank {requested_ranks[0]} is too high: in a subset, {limit.reason}."
        raise ValueError(" ".join([message, *notes]))

    rank_groups = group_searched_ranks(candidate_ranks) if is_search else [candidate_ranks]
    collector = RunCollector(problem, design, rank_groups, seed, max_bytes)
    checkpoint_file = None
    if checkpoint is not None:
        study_inputs = StudyInputs(
            model=model,
            data=values if unlabeled_data is None else unlabeled_data,
            options=options,
            problem=problem,
            design=design,
            ranks=rank_groups[0],
            seed=seed,
            jobs=collector.jobs,
            is_search=is_search,
        )
        checkpoint_file = open_checkpoint(checkpoint, study_inputs)
    runner = StudyRunner(
        problem=problem,
        design=design,
        collector=collector,
        max_bytes=max_bytes,
        executor=executor,
        checkpoint=checkpoint_file,
    )
    selector = runner.fit_ranks(candidate_ranks, rule, is_search=is_search, progress=progress)

    fitted_ranks = selector.evidence.index.tolist()
    if not is_search:
        notes += format_limit_notes(requested_ranks, candidate_ranks, limit)
    notes += format_status_notes(selector.runs)
    # These describe ordinary outcomes, so they are not raised as a warning.
    informational_notes = format_no_rank_notes(selector, rule)
    range_notes = format_range_notes(selector, rule, limit, is_search=is_search)
    if is_gain_tapering(selector, rule):
        informational_notes += range_notes
    else:
        notes += range_notes
    if notes:
        warnings.warn(" ".join(notes), FitWarning, stacklevel=2)
    return Study(
        model=model,
        seed=seed,
        rule=rule,
        rank=selector.choose_rank(rule),
        notes=(*notes, *informational_notes),
        _score_table=selector.scores,
        _run_table=selector.runs,
        _component_scores=collector.build_component_scores(fitted_ranks),
        _problem=problem,
        _run_store=collector.build_run_store(fitted_ranks),
        _exclusion_table=exclusion_table,
    )
