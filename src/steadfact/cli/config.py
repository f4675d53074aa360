"""Conversion of a TOML config file to the arguments of the Python API."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any

import steadfact as sf
from steadfact.cli import config_objects
from steadfact.cli.config_objects import validate_keys
from steadfact.cli.options import DATA_SECTION, STUDY_SECTION, OptionGroup
from steadfact.data.validation.scalars import validate_choice

_SECTION_NAMES = ("data", "model", "study")
# The deepest valid setting, a list of matrices in a constraint of a mode, has fewer than 10 levels.
_MAX_NESTING_DEPTH = 32
_TYPE_DESCRIPTIONS: dict[type | UnionType, str] = {
    str: '"text"',
    list: "a [list]",
    str | list: '"text" or a [list]',
    bool: "true or false",
}
# The settings whose tables describe objects. Preprocessing steps are built later, because flags can set them.
_MODEL_BUILDERS = {
    "prior": config_objects.build_prior,
    "rotation": config_objects.build_rotation,
    "constraints": config_objects.build_constraints,
}


@dataclass(frozen=True)
class Config:
    """The settings of each section of a config file. The library validates most of their values."""

    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    study: dict[str, Any] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()  # the config file, and the files of the matrices in [model]


def _load_matrices(value: object, directory: Path, loaded_paths: list[Path]) -> object:
    """Replace each table {file = "x.csv"} within `value` with that file's matrix, and record its path."""
    if isinstance(value, list):
        return [_load_matrices(item, directory, loaded_paths) for item in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(value.get("file"), str):
        return {key: _load_matrices(item, directory, loaded_paths) for key, item in value.items()}
    validate_keys(value, ("file", "key", "header"), "A file's table")
    path = directory / value["file"]
    loaded_paths.append(path)
    return sf.read(path, key=value.get("key"), header=value.get("header")).data


def _parse_section(
    section: dict[str, object], name: str, specs: OptionGroup, path: Path
) -> dict[str, object]:
    """Validate a section of the config file `path`, and resolve its paths relative to that file."""
    validate_keys(section, specs, f"[{name}]")
    settings = {}
    for key, value in section.items():
        spec = specs[key]
        if not isinstance(value, spec.toml_type):
            raise ValueError(
                f"{key} in {path.name} must be {_TYPE_DESCRIPTIONS[spec.toml_type]}; got {value!r}."
            )
        if spec.choices:
            validate_choice(key, value, spec.choices)
        settings[key] = path.parent / str(value) if spec.path_kind else value
    return settings


def _is_nested_deeper(value: object, max_depth: int) -> bool:
    """Return whether `value` has more than `max_depth` levels of tables and lists."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_is_nested_deeper(item, max_depth - 1) for item in items)


def _parse_toml(path: Path) -> dict[str, Any]:
    nesting_message = f"{path.name} nests tables or lists more than {_MAX_NESTING_DEPTH} levels deep."
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path.name} is not TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise ValueError(nesting_message) from None
    if _is_nested_deeper(content, _MAX_NESTING_DEPTH):
        raise ValueError(nesting_message)
    return content


def read_config(path: Path) -> Config:
    """Read and validate a config file, and construct the objects that it describes."""
    content = _parse_toml(path)
    invalid_keys = [
        key for key, value in content.items() if key not in _SECTION_NAMES or not isinstance(value, dict)
    ]
    if invalid_keys:
        raise ValueError(
            f"Every setting in {path.name} must be in the section [data], [model] or [study]; found "
            f"{invalid_keys}."
        )

    data = _parse_section(content.get("data", {}), "data", DATA_SECTION, path)
    study = _parse_section(content.get("study", {}), "study", STUDY_SECTION, path)
    loaded_paths = [path]
    model = {
        key: _load_matrices(value, path.parent, loaded_paths)
        for key, value in content.get("model", {}).items()
    }
    for key, build_value in _MODEL_BUILDERS.items():
        if key in model:
            model[key] = build_value(model[key])
    if "splitter" in study:
        study["splitter"] = config_objects.build_splitter(study["splitter"])
    return Config(data=data, model=model, study=study, paths=tuple(loaded_paths))
