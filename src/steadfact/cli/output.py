"""A command's output: the result on standard output, and the files that its options request."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import steadfact as sf
from steadfact.cli.destinations import Destinations
from steadfact.cli.disclosure import describe_disclosure
from steadfact.cli.messages import print_stderr, translate_message

# Outputs are written in this order, so that the result is saved before an export can fail.
_OUTPUT_OPTIONS = ("out", "arviz", "tables", "report", "figures")
# The outputs that hold rows only with --include-data.
_EXPORT_OPTIONS = ("tables", "report", "figures")


def print_json(content: Mapping[str, object]) -> None:
    """Print strict JSON. Values that JSON has no type for, such as dates, become text."""
    print(json.dumps(content, allow_nan=False, default=str))


def _write_file(option: str, path: Path, result: sf.results.Result, data: sf.Dataset | None) -> None:
    match option:
        case "out":
            sf.save(result, path)
        case "arviz":
            assert isinstance(result, sf.Posterior)
            result.to_netcdf(path)
        case "tables":
            sf.write_tables(result, path, data=data)
        case "report":
            sf.write_report(result, path, data=data)
        case "figures":
            sf.write_figures(result, path, data=data)


def _format_result(result: sf.results.Result) -> str:
    """Return the result's text. Only its notes are translated, because its tables hold unquoted labels."""
    from steadfact.data.labels import escape_control_characters

    text = result.to_text()
    for note in getattr(result, "notes", ()):
        text = text.replace(note, translate_message(note))
    # Translation evaluates quoted values, which restores their control characters.
    return escape_control_characters(text)


class ResultWriter:
    """The outputs that a command's options request.

    The constructor validates the paths and the browser, so that a failure is reported before any computation.
    Call `validate_directories` as soon as the type of the result is known.
    """

    def __init__(
        self, arguments: Mapping[str, object], data_paths: Sequence[Path], config_paths: Sequence[Path] = ()
    ) -> None:
        self._as_json = arguments["as_json"]
        self._output_paths = {
            option: Path(str(arguments[option])).expanduser()
            for option in _OUTPUT_OPTIONS
            if arguments.get(option)
        }
        self._include_data = bool(arguments.get("include_data"))
        if self._include_data and self._output_paths.keys().isdisjoint(_EXPORT_OPTIONS):
            raise ValueError("--include-data needs --report, --tables or --figures.")
        self._destinations = Destinations(
            output_paths=self._output_paths,
            data_paths=data_paths,
            config_paths=config_paths,
            overwrite=bool(arguments["overwrite"]),
        )
        self._destinations.validate_paths()
        if "figures" in self._output_paths:
            from steadfact.plots.exporting import validate_exporter

            validate_exporter()

    def validate_directories(self, *result_types: type) -> None:
        """Validate the tables and figures of a result. A study or a posterior needs its fit's type too."""
        type_names = [result_type.__name__ for result_type in result_types]
        self._destinations.validate_directory_contents(type_names, include_data=self._include_data)

    def write_result(self, result: sf.results.Result, data: sf.Dataset | None = None) -> None:
        """Write the requested files, and print the result even if one of them fails.

        `data` is None unless the result was just computed from raw rows.
        """
        try:
            for option, path in self._output_paths.items():
                _write_file(option, path, result, data if self._include_data else None)
                disclosure = None
                if data is not None:
                    disclosure = describe_disclosure(option, result, include_data=self._include_data)
                print_stderr(
                    f"Wrote {path}, which contains {disclosure}." if disclosure else f"Wrote {path}."
                )
        finally:
            if self._as_json:
                print_json(result.to_dict())
            else:
                print(_format_result(result))
