"""Messages for command-line users. The library's messages name Python arguments, which become flags here."""

import re
import shlex
import sys
from ast import literal_eval

from steadfact.cli.options import LIBRARY_ARGUMENTS

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*" """
_SCALAR = f"{_STRING}|{_NUMBER}"
# At each position the first alternative that matches consumes its text. The two that have no named group
# protect users' labels and Python calls from translation.
_TOKEN = re.compile(
    rf"""
      (?<!\w) (?:{_STRING}) (?!\w)
    | (?:sf\.preprocess\.)? \b CLR \( (?:pseudocount=)? (?P<pseudocount>{_NUMBER}) \)
    | \b \w+ \( [^()]* \)
    | \b (?P<covariance_method>fit_covariance) \b
    | (?<![^\s(]) (?P<name>[a-z_]+) = (?P<value>{_SCALAR}|\[(?:{_SCALAR})(?:,\s(?:{_SCALAR}))*\]|True|False)?
      # The argument must end here, so that a file name such as n=40.csv does not match.
      (?= [.,;:)]* (?:\s|$) )
    """,
    re.VERBOSE,
)


def _format_flag(name: str, literal: str | None) -> str | None:
    """Return the flag for the argument `name` with the value `literal`, or None if there is none."""
    spec = LIBRARY_ARGUMENTS.get(name)
    if spec is None or spec.cli_type is None:
        return None
    flag = spec.get_flag(name)
    if literal is None:
        return flag
    if spec.cli_type is bool:
        if literal == "False" and not spec.is_switch:
            return spec.get_negated_flag(name)
        return flag if literal == "True" else None
    if literal.startswith("["):
        flags = [_format_flag(name, item) for item in re.findall(_SCALAR, literal, re.VERBOSE)]
        is_repeatable = spec.cli_type in (list[str], list[int])
        return " ".join(filter(None, flags)) if is_repeatable and all(flags) else None
    try:
        value = literal_eval(literal) if literal.startswith(("'", '"')) else literal
    except SyntaxError:
        # The text is quoted, but is not a repr.
        return None
    # After a space, a value with a leading hyphen would look like another flag.
    separator = "=" if value.startswith("-") else " "
    return f"{flag}{separator}{shlex.quote(value)}"


def _translate_token(match: re.Match[str]) -> str:
    if match["pseudocount"]:
        return f"clr:{match['pseudocount']}"
    if match["covariance_method"]:
        return "steadfact fit"
    if match["name"]:
        return _format_flag(match["name"], match["value"]) or match[0]
    return match[0]


def translate_message(message: str) -> str:
    """Replace the Python arguments and functions in `message` with their command-line equivalents.

    Examples
    --------
    >>> translate_message("Pass header=False, missing=-99 or covariates='n=5', or list it in columns=.")
    'Pass --no-header, --missing=-99 or --covariate n=5, or list it in --columns.'
    """
    return _TOKEN.sub(_translate_token, message)


def print_stderr(message: str) -> None:
    """Print to standard error, which takes everything other than the result."""
    # That module imports pandas, which --help does not need.
    from steadfact.data.labels import escape_control_characters

    print(escape_control_characters(message), file=sys.stderr)


def print_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning without its source location. The signature is that of `warnings.showwarning`."""
    print_stderr(f"Warning: {translate_message(str(message))}")


def print_error(error: Exception) -> None:
    """Print an error without its traceback. A MemoryError may have no message."""
    print_stderr(f"Error: {translate_message(str(error)) or 'Out of memory.'}")
