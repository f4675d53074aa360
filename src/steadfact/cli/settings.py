"""The data, the model and the study arguments that a command's options and config file specify."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import steadfact as sf
from steadfact.cli import options
from steadfact.cli.config import Config, read_config
from steadfact.cli.config_objects import build_steps, construct_object, replace_prior_class
from steadfact.cli.messages import print_stderr, translate_message
from steadfact.cli.options import OptionGroup

# A rank, or a range with a hyphen or an en dash.
_RANK_RANGE = re.compile(r"\s*(?P<first>\d+)\s*(?:[-–]\s*(?P<last>\d+)\s*)?")


def parse_ranks(text: str) -> Iterator[int]:
    """Parse text such as "2,4-6". The ranges stay lazy, so that `select_rank` can reject a very long one."""
    ranges = []
    for part in text.split(","):
        match = _RANK_RANGE.fullmatch(part)
        ranks = range(int(match["first"]), int(match["last"] or match["first"]) + 1) if match else range(0)
        if not ranks:
            raise ValueError(f"ranks= takes ranks and ascending ranges, such as 1-8 or 2,4-6; got {text!r}.")
        ranges.append(ranks)
    return chain(*ranges)


def _select_flags(arguments: Mapping[str, object], specs: OptionGroup) -> dict[str, Any]:
    """Return the options among `specs` that were set on the command line."""
    flags = {}
    for name, spec in specs.items():
        value = arguments.get(name)
        is_omitted = value in (None, (), []) or (spec.is_switch and value is False)
        if not is_omitted:
            flags[name] = value
    return flags


def _merge_flags(
    section: Mapping[str, Any], arguments: Mapping[str, object], specs: OptionGroup
) -> dict[str, Any]:
    """Return a config section with its settings replaced or extended by the command line's."""
    settings = dict(section)
    for name, value in _select_flags(arguments, specs).items():
        settings[name] = [*section.get(name, ()), *value] if specs[name].is_cumulative else value
    return settings


def _expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, each directory followed by its entries."""
    expanded_paths = []
    for path in paths:
        expanded_paths.append(path)
        if path.is_dir():
            expanded_paths += path.iterdir()
    return expanded_paths


class Settings:
    """A command's options, merged with those of its config file. The command line takes precedence.

    `arguments` maps option names to their parsed values. Only "data" is required.
    """

    def __init__(self, arguments: Mapping[str, object]) -> None:
        config_path = arguments.get("config")
        config = Config() if config_path is None else read_config(Path(str(config_path)))
        self._data_path = Path(str(arguments["data"]))
        self._data_settings = _merge_flags(config.data, arguments, options.DATA_SECTION)
        self._study_settings = _merge_flags(config.study, arguments, options.STUDY_SECTION)
        self._dependence_flags = _select_flags(arguments, options.DEPENDENCE)
        self._config_paths = config.paths
        self._model_settings = config.model
        self._model_flags = _select_flags(arguments, options.MODEL_FLAGS)

    @property
    def seed(self) -> int:
        """The random seed."""
        return self._study_settings.get("seed", 0)

    @property
    def ranks(self) -> Iterable[int] | None:
        """The ranks of a study, or None if it searches for the rank."""
        ranks = self._study_settings.get("ranks")
        return parse_ranks(ranks) if isinstance(ranks, str) else ranks

    @property
    def preprocess(self) -> list[Any] | None:
        """The preprocessing steps, or None if there are none."""
        return build_steps(self._study_settings.get("preprocess", [])) or None

    @property
    def config_paths(self) -> list[Path]:
        """The config file and the matrices that it names, which no output may overwrite."""
        return _expand_directories(self._config_paths)

    @property
    def data_paths(self) -> list[Path]:
        """The data, the attached covariates and the checkpoint, which no output may overwrite."""
        paths = _expand_directories([self._data_path])
        optional_paths = [self._data_settings.get("attach"), self._study_settings.get("checkpoint")]
        return paths + [Path(path) for path in optional_paths if path is not None]

    @cached_property
    def dataset(self) -> sf.Dataset:
        """The data. The first access reads them and prints their description to standard error."""
        dataset = self.read_dataset()
        print_stderr(repr(dataset))
        return dataset

    def read_dataset(self) -> sf.Dataset:
        """Read the data. Columns that `stratify` or `groups` name are excluded from the fit."""
        design_settings = [self._study_settings.get("stratify"), self._study_settings.get("groups")]
        design_columns = [value for value in design_settings if isinstance(value, str)]
        covariates = [*self._data_settings.get("covariates", ()), *design_columns]
        arguments: dict[str, Any] = self._data_settings | {"covariates": covariates}
        dataset = sf.read(self._data_path, **arguments)
        return replace(dataset, notes=tuple(map(translate_message, dataset.notes)))

    def build_model(self, required_kind: str | None = None) -> sf.FactorAnalysis | sf.Parafac2:
        """Build the model. Its kind defaults to `required_kind`, or else to the one that suits the data."""
        default_kind = "parafac2" if self.dataset.is_sliced else "fa"
        arguments = self._model_settings | self._model_flags
        kind = arguments.pop("kind", required_kind or default_kind)
        valid_kinds = options.MODEL_KINDS if required_kind is None else (required_kind,)
        if kind not in valid_kinds:
            raise ValueError(f"The model's kind must be {' or '.join(valid_kinds)}; got {kind!r}.")
        return (
            self._build_parafac2(arguments) if kind == "parafac2" else self._build_factor_analysis(arguments)
        )

    def _reject_flags(self, specs: OptionGroup, reason: str) -> None:
        for name, spec in specs.items():
            if name in self._model_flags:
                raise ValueError(f"{spec.get_flag(name)} {reason}")

    def _build_parafac2(self, arguments: dict[str, object]) -> sf.Parafac2:
        self._reject_flags(options.FACTOR_ANALYSIS, "is for factor analysis, not for PARAFAC2.")
        return construct_object(sf.Parafac2, arguments, "[model], for PARAFAC2,")

    def _build_factor_analysis(self, arguments: dict[str, object]) -> sf.FactorAnalysis:
        self._reject_flags(
            options.PARAFAC2, "is for PARAFAC2, which needs a 3-way array or slices, not a table."
        )
        if "loading_prior" in self._model_flags:
            prior_name = str(arguments.pop("loading_prior"))
            arguments["prior"] = replace_prior_class(
                self._model_settings.get("prior"),
                options.LOADING_PRIOR_CLASSES[prior_name],
                f"--loading-prior {prior_name}, which takes the settings of model.prior,",
            )
        elif "prior" in self._model_flags:
            arguments["prior"] = self._model_settings.get("prior") or sf.Prior()
        return construct_object(sf.FactorAnalysis, arguments, "[model], for factor analysis,")

    def get_study_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `select_rank`, other than `ranks` and `executor`."""
        excluded_names = ("ranks", "scheduler", *options.DEPENDENCE)
        arguments = {
            name: value for name, value in self._study_settings.items() if name not in excluded_names
        }
        dependence = self._get_dependence_settings()
        if dependence.pop("rows", None) == "independent":
            if dependence or arguments.keys() & {"blocks", "splitter"}:
                raise ValueError("rows='independent' conflicts with groups=, blocks= and splitter=.")
            arguments["blocks"] = 1
        return arguments | dependence | {"preprocess": self.preprocess}

    def _get_dependence_settings(self) -> dict[str, Any]:
        """Return `groups` and `rows`. Either flag replaces both settings of the config file."""
        settings = self._dependence_flags or self._study_settings
        return {name: settings[name] for name in options.DEPENDENCE if name in settings}

    def get_dependence_arguments(self, has_rows: bool) -> dict[str, Any]:
        """Return `groups` and `rows` for `fit` or `sample`. They need the raw rows of a factor analysis."""
        if not has_rows:
            if "groups" in self._dependence_flags:
                raise ValueError("groups= needs the raw rows of a factor analysis, or the command select.")
            return {}
        arguments = self._get_dependence_settings()
        splits_columns = str(self._study_settings.get("mode")) in ("columns", "1")
        if splits_columns and "groups" not in self._dependence_flags:
            # The config file's groups label the columns.
            arguments.pop("groups", None)
        return arguments

    def open_executor(self) -> AbstractContextManager:
        """Return a context manager that gives a client of the Dask scheduler, or None if none is set."""
        address = self._study_settings.get("scheduler")
        if address is None:
            return nullcontext()
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise ValueError("--scheduler needs Dask. Install steadfact with its extra 'dask'.") from None
        return Client(address, set_as_default=False)
