"""Conversion of option groups to the function signature from which Typer builds a command."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

from typer import Argument, Option

from steadfact.cli.options import OptionGroup
from steadfact.data.option_spec import OptionSpec, PathKind

_PATH_CHECKS: dict[PathKind | None, dict[str, Any]] = {
    None: {},
    "input": {"exists": True},
    "input_file": {"exists": True, "dir_okay": False},
    "output_file": {"dir_okay": False},
    "output_directory": {"file_okay": False},
}


def _create_parameter(name: str, spec: OptionSpec) -> Parameter:
    value_type: Any = Literal[spec.choices] if spec.choices else spec.cli_type
    if spec.default is None and not spec.is_required:
        value_type = value_type | None
    if spec.is_positional:
        declaration = Argument(help=spec.help, **_PATH_CHECKS[spec.path_kind])
    else:
        flag = spec.get_flag(name)
        if spec.cli_type is bool and not spec.is_switch:
            flag = f"{flag}/{spec.get_negated_flag(name)}"
        declaration = Option(flag, help=spec.help, **_PATH_CHECKS[spec.path_kind])
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if spec.is_required else spec.default,
        annotation=Annotated[value_type, declaration],
    )


def declare_options[Command: Callable[..., None]](*groups: OptionGroup) -> Callable[[Command], Command]:
    """Return a decorator that declares the options in `groups` as a function's keyword arguments."""

    def set_signature(command: Command) -> Command:
        parameters = [
            _create_parameter(name, spec)
            for group in groups
            for name, spec in group.items()
            if spec.cli_type is not None
        ]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return set_signature
