"""Summarizing what a function's bytecode does, and which names it uses.

Bytecode is the code that actually runs, whereas a source file may be missing, or edited since it was
imported. The summary does not depend on comments, docstrings, line breaks or the position in the file.
"""

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

# Whether the compiler emits these depends on the line breaks, or on the rest of the file.
_IGNORED_OPERATIONS = frozenset({"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"})
# The compiler fuses these pairs only within one line.
_FUSED_OPERATIONS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_OPCODES_WITH_VALUES = frozenset([*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree])
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# A class body stores its line number and its docstring under these names.
_CLASS_METADATA_NAMES = ("__firstlineno__", "__doc__", "__module__")
_MUTATING_METHODS = frozenset({"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"})


class _Operation(NamedTuple):
    name: str
    argument: object
    instruction: dis.Instruction


class ImportStatement(NamedTuple):
    """The arguments of `__import__`, for an import inside a function."""

    module_name: str
    from_names: tuple[str, ...]
    level: int


@dataclass
class ReferencedNames:
    """The names that a function and its nested functions use."""

    global_names: set[str] = field(default_factory=set)
    # Includes string constants, which may be arguments of `getattr`.
    attribute_names: set[str] = field(default_factory=set)
    # The global variables, closure variables and attributes that the code visibly modifies.
    modified_names: set[str] = field(default_factory=set)
    imports: list[ImportStatement] = field(default_factory=list)


def _list_operations(code: CodeType) -> list[_Operation]:
    operations: list[_Operation] = []
    for instruction in dis.get_instructions(code):
        name = instruction.opname.replace("_BORROW", "")
        argument = instruction.argval if instruction.opcode in _OPCODES_WITH_VALUES else instruction.arg
        if name in _FUSED_OPERATIONS:
            parts = zip(_FUSED_OPERATIONS[name], instruction.argval, strict=True)
            operations += [
                _Operation(name=part, argument=value, instruction=instruction) for part, value in parts
            ]
        elif name == "STORE_NAME" and argument in _CLASS_METADATA_NAMES:
            operations.pop()  # The load of the value.
        elif name not in _IGNORED_OPERATIONS:
            operations.append(_Operation(name=name, argument=argument, instruction=instruction))
    return operations


def _is_annotation_code(code: CodeType) -> bool:
    return code.co_name == "__annotate__"


def summarize_code(code: CodeType) -> list[object]:
    """Return the signature, the operations and the exception handlers. Offsets become operation indices."""
    if _is_annotation_code(code):
        return []
    operations = _list_operations(code)
    offsets = [operation.instruction.offset for operation in operations]
    body = []
    for operation in operations:
        argument = operation.argument
        if operation.instruction.opcode in dis.hasjump:
            argument = bisect_left(offsets, operation.instruction.argval)
        elif isinstance(argument, CodeType):
            argument = summarize_code(argument)
        body.append([operation.name, argument])
    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [parameter_names, code.co_argcount, code.co_flags & _SIGNATURE_FLAGS, body, handlers]


def _get_source_start(operation: _Operation) -> tuple[int | None, int | None] | None:
    positions = operation.instruction.positions
    return (
        None
        if positions is None or positions.col_offset is None
        else (positions.lineno, positions.col_offset)
    )


def _iterate_modified_names(code: CodeType, operations: list[_Operation]) -> Iterator[str]:
    # In `name[key] = value`, the store starts at the same source position as the load of `name`.
    item_store_starts = {_get_source_start(item) for item in operations if item.name == "STORE_SUBSCR"} - {
        None
    }
    for index, operation in enumerate(operations[1:-1], start=1):
        if operation.name in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
            following = operations[index + 1]
            is_modified = following.name == "LOAD_ATTR" and following.argument in _MUTATING_METHODS
            is_modified |= _get_source_start(operation) in item_store_starts
        elif operation.name == "STORE_ATTR":
            is_modified = operations[index - 1].name == "SWAP"  # An augmented assignment.
        elif operation.name == "STORE_DEREF":
            is_modified = operation.argument in code.co_freevars
        else:
            is_modified = operation.name == "STORE_GLOBAL"
        if is_modified:
            yield str(operation.argument)


def _add_referenced_names(code: CodeType, names: ReferencedNames) -> None:
    operations = _list_operations(code)
    names.modified_names.update(_iterate_modified_names(code, operations))
    for index, operation in enumerate(operations):
        argument = operation.argument
        if isinstance(argument, CodeType) and not _is_annotation_code(argument):
            _add_referenced_names(argument, names)
        elif not isinstance(argument, str):
            continue
        elif operation.name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            names.global_names.add(argument)
        elif operation.name in ("LOAD_ATTR", "IMPORT_FROM", "LOAD_CONST"):
            names.attribute_names.add(argument)
        elif operation.name == "IMPORT_NAME":
            # The two preceding operations load the level and the imported names.
            statement = ImportStatement(
                module_name=argument,
                from_names=operations[index - 1].instruction.argval or (),
                level=operations[index - 2].instruction.argval,
            )
            names.imports.append(statement)


def find_referenced_names(code: CodeType) -> ReferencedNames:
    names = ReferencedNames()
    _add_referenced_names(code, names)
    return names
