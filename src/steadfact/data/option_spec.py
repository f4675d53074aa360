"""The declaration of one option for Python, TOML and the command line.

`steadfact --help` imports this module, so it must not import NumPy, pandas or JAX.
"""

from dataclasses import KW_ONLY, dataclass
from types import UnionType
from typing import Literal

type PathKind = Literal["input", "input_file", "output_file", "output_directory"]


@dataclass(frozen=True)
class OptionSpec:
    """How an option is written in a config file and on the command line.

    An option's name is its key in a table of options. It is also the TOML key and the Python argument.
    """

    help: str
    # The type that the command line parses: a class, or list[str] for a flag that may be repeated. None
    # means that the option has no flag.
    cli_type: type | None
    _: KW_ONLY
    # The type that a config file's value must have. `object` leaves the validation to the library.
    toml_type: type | UnionType = object
    # The flag, if it is not derived from the name.
    flag: str | None = None
    choices: tuple[str, ...] = ()
    path_kind: PathKind | None = None
    # None means that the config file or the library supplies the default.
    default: object = None
    is_required: bool = False
    is_positional: bool = False
    # A boolean flag with no --no-... form. It is False when omitted.
    is_switch: bool = False
    # Whether values on the command line are appended to the config file's list, instead of replacing it.
    is_cumulative: bool = False

    def get_flag(self, name: str) -> str:
        """Return the flag of the option `name`."""
        return self.flag or f"--{name.replace('_', '-')}"

    def get_negated_flag(self, name: str) -> str:
        """Return the flag that sets the boolean option `name` to False."""
        return self.get_flag(name).replace("--", "--no-", 1)
