"""Selection of columns by pattern: a name, a range "first:last", a glob "A*", or a comma-separated list."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from steadfact.data.labels import join_labels


def _group_positions_by_name(columns: Iterable[Hashable]) -> dict[str, list[int]]:
    positions_by_name = defaultdict(list)
    for position, name in enumerate(columns):
        positions_by_name[str(name)].append(position)
    return positions_by_name


def _match_pattern(pattern: str, positions_by_name: Mapping[str, list[int]]) -> list[int]:
    """Return the positions that `pattern` selects. A list selects nothing unless all its parts match."""
    if pattern in positions_by_name:
        return positions_by_name[pattern]
    start_name, _, end_name = pattern.partition(":")
    if start_name in positions_by_name and end_name in positions_by_name:
        first, last = sorted([positions_by_name[start_name][0], positions_by_name[end_name][0]])
        return list(range(first, last + 1))
    if "," in pattern:
        parts = [_match_pattern(part.strip(), positions_by_name) for part in pattern.split(",")]
        return [position for part in parts for position in part] if all(parts) else []
    return [
        position
        for name, positions in positions_by_name.items()
        if fnmatchcase(name, pattern)
        for position in positions
    ]


def matches_any_column(pattern: str, columns: Iterable[Hashable]) -> bool:
    """Return whether `pattern` selects at least one of `columns`."""
    return bool(_match_pattern(pattern, _group_positions_by_name(columns)))


def find_columns(
    patterns: Sequence[str], columns: Iterable[Hashable], argument: str, noun: str = "column"
) -> list[int]:
    """Return the distinct positions that `patterns`, the value of the option `argument`, select."""
    if not patterns:
        return []
    positions_by_name = _group_positions_by_name(columns)
    selected_positions = []
    for pattern in patterns:
        positions = _match_pattern(pattern, positions_by_name)
        if not positions:
            raise ValueError(
                f"No {noun} is named {pattern!r} ({argument}=): "
                f"the {noun}s are {join_labels(positions_by_name)}."
            )
        selected_positions += positions
    return list(dict.fromkeys(selected_positions))


def find_column(pattern: str, columns: Iterable[Hashable], argument: str) -> int:
    """Return the position of the one column that `pattern`, the value of the option `argument`, selects."""
    names = list(columns)
    positions = find_columns([pattern], names, argument)
    if len(positions) > 1:
        selected_names = join_labels([names[position] for position in positions])
        raise ValueError(f"{argument}= takes one column, but {pattern!r} selects {selected_names}.")
    return positions[0]
