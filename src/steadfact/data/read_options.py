"""The table of reading options, from which the TOML keys and the command-line flags are generated.

`steadfact --help` imports this module, so it must not import NumPy, pandas or JAX at module level.
"""

import codecs
import os
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Self, get_args, get_origin

from steadfact.data.option_spec import OptionSpec
from steadfact.data.validation.scalars import validate_choice, validate_integer, validate_real

DECIMAL_MARKS = (".", ",")
#: The options that describe a text file, and those that also describe a sheet.
TEXT_OPTIONS = ("encoding", "delimiter")
LAYOUT_OPTIONS = ("header", "decimal", "skip", "skip_footer")
# "q1:q9=9", but not "<=0.1".
_COLUMN_CODE = re.compile(r"(?P<pattern>[^=]*[^=<>\s])=(?P<code>.+)")
_CODE_LIST = re.compile(r"(.*=)?-?\d+(, ?-?\d+)+")
_SCORED_ANSWER = re.compile(r"(?P<answer>.+?)\s*=\s*(?P<score>-?\d+(\.\d+)?)")


def _to_tuple(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _parse_missing(missing: object) -> tuple[tuple[object, ...], dict[str, tuple[object, ...]]]:
    """Return the codes for all columns, and those for the columns that each pattern selects."""
    if isinstance(missing, Mapping):
        return (), {str(pattern): _to_tuple(codes) for pattern, codes in missing.items()}
    general_codes = []
    codes_by_pattern: dict[str, tuple[object, ...]] = {}
    for code in () if missing is None else _to_tuple(missing):
        if _CODE_LIST.fullmatch(str(code)):
            raise ValueError(
                f"The code {code!r} is ambiguous. Pass missing= a list, or once for each code on the command "
                "line, and write a fraction with a decimal point."
            )
        if match := _COLUMN_CODE.fullmatch(str(code)):
            codes_by_pattern[match["pattern"]] = (*codes_by_pattern.get(match["pattern"], ()), match["code"])
        else:
            general_codes.append(code)
    return tuple(general_codes), codes_by_pattern


def _parse_scale(scale: object) -> dict[str, float]:
    """Return the score of each answer. Answers without one are numbered from 1."""
    if isinstance(scale, Mapping):
        return {str(answer): validate_real("A score in levels", score) for answer, score in scale.items()}
    answers = [str(answer) for answer in _to_tuple(scale.split("|") if isinstance(scale, str) else scale)]
    matches = [match for match in map(_SCORED_ANSWER.fullmatch, answers) if match]
    if len(matches) == len(answers):
        return {match["answer"]: float(match["score"]) for match in matches}
    if len(answers) < 2 or len(set(answers)) < len(answers):
        raise ValueError(
            "levels= takes distinct answers from lowest to highest, such as 'Never|Sometimes|Often', or "
            f"their scores, such as 'None=0'; got {scale!r}."
        )
    return {answer: float(score) for score, answer in enumerate(answers, 1)}


def _parse_levels(levels: object) -> tuple[dict[str, float], ...]:
    """Parse one scale or several. A list of plain answers is one scale."""
    scales = (levels,) if isinstance(levels, Mapping) else _to_tuple(levels)
    if scales and all(isinstance(scale, str) and "|" not in scale for scale in scales):
        scales = (scales,)
    return tuple(map(_parse_scale, scales))


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments of `read`, in normalized form. `read` documents their meaning."""

    key: Annotated[
        str | None, OptionSpec("The array to use, in a file with several.", str, toml_type=str)
    ] = None
    sheet: Annotated[str | int | None, OptionSpec("The sheet to use; '*' makes each a slice.", str)] = None
    columns: Annotated[
        tuple[str, ...],
        OptionSpec("The columns to fit: names, first:last or 'A*'. May be repeated.", list[str]),
    ] = ()
    drop: Annotated[
        tuple[str, ...],
        OptionSpec("Columns to discard. May be repeated.", list[str], toml_type=list, is_cumulative=True),
    ] = ()
    drop_rows: Annotated[
        tuple[int, ...],
        OptionSpec(
            "A row to discard, by position from 0. May be repeated.",
            list[int],
            toml_type=list,
            flag="--drop-row",
        ),
    ] = ()
    drop_slices: Annotated[
        tuple[str, ...], OptionSpec("Slices to discard. May be repeated.", list[str], flag="--drop-slice")
    ] = ()
    covariates: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Columns of numbers to exclude from the fit. May be repeated.",
            list[str],
            toml_type=list,
            flag="--covariate",
            is_cumulative=True,
        ),
    ] = ()
    attach: Annotated[
        str | os.PathLike[str] | None,
        OptionSpec("A second table, of covariates.", Path, toml_type=str, path_kind="input_file"),
    ] = None
    index: Annotated[
        str | None, OptionSpec("The column or vector that labels the rows.", str, toml_type=str)
    ] = None
    slices: Annotated[
        str | int | None,
        OptionSpec("The column that names a long table's slices; or a 3-way array's axis.", str),
    ] = None
    names: Annotated[
        str | None, OptionSpec("The column or vector that names the variables.", str, toml_type=str)
    ] = None
    missing: Annotated[
        tuple[object, ...],
        OptionSpec(
            "A code for a missing value: --missing=-99 or --missing 'q*=9'. May be repeated.", list[str]
        ),
    ] = ()
    levels: Annotated[
        tuple[Mapping[str, float], ...],
        OptionSpec(
            "Worded answers in order, as 'Never|Sometimes|Often' or 'None=0'. May be repeated.", list[str]
        ),
    ] = ()
    transpose: Annotated[bool | None, OptionSpec("Whether the file has a row for each variable.", bool)] = (
        None
    )
    rate: Annotated[
        float | str | None, OptionSpec("Rows per second, or the array that holds that number.", str)
    ] = None
    header: Annotated[
        bool | None, OptionSpec("Whether a table's first row names its columns.", bool, toml_type=bool)
    ] = None
    decimal: Annotated[
        str | None, OptionSpec("A table's decimal mark, where it is ambiguous.", str, choices=DECIMAL_MARKS)
    ] = None
    encoding: Annotated[
        str | None, OptionSpec("A text file's encoding, if not UTF-8, UTF-16 or cp1252.", str, toml_type=str)
    ] = None
    delimiter: Annotated[
        str | None,
        OptionSpec("The character between a text file's cells; '\\t' for a tab.", str, toml_type=str),
    ] = None
    skip: Annotated[int | None, OptionSpec("The number of lines above a table.", int)] = None
    skip_footer: Annotated[int | None, OptionSpec("The number of lines below a table.", int)] = None
    # Not an option: the part of `missing` that applies to chosen columns, by pattern.
    column_missing: Mapping[str, tuple[object, ...]] = field(default_factory=dict)
    # Not an option: the column names of the file `attach`, which `covariates` may also refer to.
    attached_columns: tuple[str, ...] = ()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate and normalize the arguments of `read`. Keys that are not options are ignored."""
        import numpy as np

        values = {name: arguments[name] for name in READ_OPTIONS}
        for name in ("columns", "drop", "drop_slices", "covariates"):
            values[name] = tuple(map(str, _to_tuple(values[name])))
        values["drop_rows"] = _to_tuple(values["drop_rows"])
        values["missing"], values["column_missing"] = _parse_missing(values["missing"])
        values["levels"] = _parse_levels(values["levels"])
        if isinstance(values["rate"], str):
            # Text that is not a number is the name of an array.
            with suppress(ValueError):
                values["rate"] = float(values["rate"])

        if values["decimal"] is not None:
            validate_choice("decimal", values["decimal"], DECIMAL_MARKS)
        for name in ("skip", "skip_footer"):
            if values[name] is not None:
                values[name] = validate_integer(name, values[name], 0)
        if values["delimiter"] is not None:
            delimiter = values["delimiter"] = str(values["delimiter"]).replace("\\t", "\t")
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise ValueError(f"delimiter must be one character, such as ';' or a tab; got {delimiter!r}.")
        for name in ("transpose", "header"):
            if not isinstance(values[name], bool | np.bool_ | None):
                raise ValueError(f"{name} must be true or false; got {values[name]!r}.")
        try:
            codecs.lookup(values["encoding"] or "utf-8")
        except LookupError:
            raise ValueError(
                f"There is no encoding {values['encoding']!r}. Try encoding='cp1252' or encoding='utf-16'."
            ) from None
        return cls(**values)

    def get_file_covariates(self, file_columns: Container[str]) -> list[str]:
        """Return `covariates`, except those that only the attached file has."""
        return [name for name in self.covariates if name in file_columns or name not in self.attached_columns]

    def reject_if_set(self, source_name: str, *names: str) -> None:
        """Raise ValueError if one of the options `names`, which do not apply to the source, is set."""
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise ValueError(f"{name}= does not apply to {source_name}.")


#: The specification of each reading option, by name.
READ_OPTIONS: dict[str, OptionSpec] = {
    option.name: get_args(option.type)[1]
    for option in fields(ReadOptions)
    if get_origin(option.type) is Annotated
}
