"""Validation of a command's output paths, before any computation."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from steadfact.cli.provenance import is_steadfact_output
from steadfact.data.atomic_write import validate_writable_directory, validate_writable_file

_SUFFIXES_BY_FILE_OPTION = {"out": (".nc",), "arviz": (".nc",), "report": (".html", ".htm")}


@dataclass(frozen=True, kw_only=True)
class _FileNames:
    """The names, without suffixes, of the files that one type of result can write into a directory."""

    default: tuple[str, ...]
    with_data: tuple[str, ...] = ()


# By the result's class name. A study or a posterior also writes the files of its fit.
_TABLE_NAMES = {
    "FactorFit": _FileNames(
        default=(
            "loadings",
            "standardized_loadings",
            "variance_explained",
            "factor_correlation",
            "statistics",
        ),
        with_data=("factor_scores",),
    ),
    "Parafac2Fit": _FileNames(default=("A", "B", "C", "weights", "fit_by_slice", "fit_by_variable")),
    "Study": _FileNames(default=("ranks", "pairs", "runs", "components")),
    "Posterior": _FileNames(default=("posterior", "standardized_posterior", "convergence")),
}
_FIGURE_NAMES = {
    "FactorFit": _FileNames(default=("loadings",), with_data=("scores", "reconstruction")),
    "Parafac2Fit": _FileNames(
        default=("amounts", "profiles", "loadings", "diagnostics", "convergence"),
        with_data=("reconstruction",),
    ),
    "Study": _FileNames(default=("replicability", "held_out", "scree", "components")),
    "Posterior": _FileNames(default=("map_vs_posterior", "convergence")),
}


def list_file_names(option: str, result_types: Iterable[str], *, include_data: bool) -> list[str]:
    """List the files that the output "tables" or "figures" can write for results of these class names."""
    names_by_type = _TABLE_NAMES if option == "tables" else _FIGURE_NAMES
    suffixes = (".csv",) if option == "tables" else (".svg", ".png")
    stems: list[str] = []
    # A study's fit may be None, or the placeholder of a user's class.
    for result_type in filter(names_by_type.__contains__, result_types):
        stems += names_by_type[result_type].default
        if include_data:
            stems += names_by_type[result_type].with_data
    return [stem + suffix for stem in stems for suffix in suffixes]


def _identify_path(path: Path) -> Hashable:
    """Return a key that is equal for all names of one file, including links and, where ignored, case."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino


def _raise_if_stale_figure(directory: Path, file_names: Collection[str]) -> None:
    """Raise ValueError if a figure of rows would remain among figures that have none."""
    default_names = list_file_names("figures", _FIGURE_NAMES, include_data=False)
    for name in list_file_names("figures", _FIGURE_NAMES, include_data=True):
        if name not in default_names and name not in file_names and (directory / name).exists():
            raise ValueError(
                f"{directory} holds {name}, which shows rows of data and would not be replaced. "
                "Delete it, or choose another output directory."
            )


@dataclass(frozen=True, kw_only=True)
class Destinations:
    """The paths that a command writes to, and those that it must not replace."""

    output_paths: Mapping[str, Path]  # by option
    data_paths: Sequence[Path]  # inputs, whose directories may not receive tables either
    config_paths: Sequence[Path]  # the config file and the matrices that it names
    overwrite: bool  # whether files that steadfact did not write may be replaced

    def validate_paths(self) -> None:
        """Raise ValueError or OSError if an output's own path is invalid, unwritable or in use."""
        for option, path in self.output_paths.items():
            suffixes = _SUFFIXES_BY_FILE_OPTION.get(option)
            if suffixes is None:
                self._validate_directory(option, path)
            elif path.suffix.lower() in suffixes:
                self._validate_file(option, path)
            else:
                raise ValueError(f"--{option} must name an {suffixes[0]} file; got {path}.")

    def validate_directory_contents(self, result_types: Collection[str], *, include_data: bool) -> None:
        """Validate each table and figure that results of these class names can write."""
        for option, directory in self.output_paths.items():
            if option in _SUFFIXES_BY_FILE_OPTION or not directory.exists():
                continue
            file_names = list_file_names(option, result_types, include_data=include_data)
            for name in file_names:
                self._validate_file(option, directory / name)
            if option == "tables":
                from steadfact.io.csv_export import raise_if_stale_table

                raise_if_stale_table(directory, [Path(name).stem for name in file_names])
            else:
                _raise_if_stale_figure(directory, file_names)

    @cached_property
    def _input_file_keys(self) -> set[Hashable]:
        return {_identify_path(path) for path in [*self.data_paths, *self.config_paths] if not path.is_dir()}

    def _raise_if_reserved(self, option: str, path: Path, directories: Iterable[Path] = ()) -> None:
        """Raise ValueError if `path` is an input file, another output file or one of `directories`."""
        other_files = [
            other_path
            for other_option, other_path in self.output_paths.items()
            if other_option != option and other_option in _SUFFIXES_BY_FILE_OPTION
        ]
        key = _identify_path(path)
        if key in self._input_file_keys or key in map(_identify_path, [*other_files, *directories]):
            raise ValueError(
                f"--{option} {path} could overwrite the input or another output. Use another path."
            )

    def _validate_directory(self, option: str, directory: Path) -> None:
        data_directories = {path.resolve().parent for path in self.data_paths}
        self._raise_if_reserved(option, directory, data_directories if option == "tables" else ())
        validate_writable_directory(directory)

    def _validate_file(self, option: str, path: Path) -> None:
        self._raise_if_reserved(option, path)
        validate_writable_file(path)
        has_contents = path.exists() and path.stat().st_size > 0
        if has_contents and not self.overwrite and not is_steadfact_output(path):
            raise ValueError(
                f"--{option} would replace {path}, which is not recognized as an output of steadfact. "
                "Use another path, or pass --overwrite."
            )
