"""The byte encoding behind a checkpoint's digests. It is part of every checkpoint format: never change it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Buffer, Iterator, Mapping
from dataclasses import MISSING, fields
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

#: The types that `simplify_container` accepts.
CONTAINER_TYPES = (pd.DataFrame, pd.Series, pd.Index, Mapping, partial)


def format_without_addresses(value: object) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def get_non_default_fields(instance: DataclassInstance) -> dict[str, object]:
    """Return a dataclass's fields except those at their default, so that a later release can add fields."""
    values = {}
    for field in fields(instance):
        value = getattr(instance, field.name, MISSING)
        is_equal_scalar = np.isscalar(value) and np.isscalar(field.default) and value == field.default
        if value is not field.default and not is_equal_scalar:
            values[field.name] = value
    return values


def simplify_container(container: pd.DataFrame | pd.Series | pd.Index | Mapping | partial) -> object:
    if isinstance(container, pd.DataFrame):
        return [container.columns, container.index, container.to_numpy()]
    if isinstance(container, pd.Series):
        return [container.index, container.to_numpy()]
    if isinstance(container, pd.Index):
        return str(container.tolist())
    if isinstance(container, Mapping):
        return list(container.items())
    return [container.func, container.args, container.keywords]


class Digester(ABC):
    """Computes SHA-256 digests that are equal in every process.

    Scalars, real arrays, lists and tuples are encoded directly. A subclass reduces other values to those.
    """

    @abstractmethod
    def _simplify_value(self, value: object) -> object:
        """Return a value that identifies `value` and is closer to the types that are encoded directly."""

    def _iterate_bytes(self, value: object, ancestor_ids: tuple[int, ...]) -> Iterator[Buffer]:
        if id(value) in ancestor_ids:
            yield b"again"  # A reference cycle.
        elif isinstance(value, np.generic):
            yield from self._iterate_bytes(value.item(), ancestor_ids)
        elif value is None or isinstance(value, str | bytes | int | float):
            yield ascii(value).encode()
        elif type(value) is np.ndarray and value.dtype.kind in "biuf":
            yield str(value.shape).encode()
            # All NaN payloads, dtypes and memory orders give the same bytes.
            yield np.where(np.isnan(value), np.nan, value).astype("<f8", order="C", copy=False)
        elif isinstance(value, list | tuple):
            yield f"[{len(value)}".encode()
            for item in value:
                yield from self._iterate_bytes(item, (*ancestor_ids, id(value)))
        else:
            simplified = value.tolist() if isinstance(value, np.ndarray) else self._simplify_value(value)
            yield from self._iterate_bytes(simplified, (*ancestor_ids, id(value)))

    def compute_digest(self, value: object) -> str:
        digest = sha256()
        for chunk in self._iterate_bytes(value, ()):
            digest.update(chunk)
            digest.update(b",")
        return digest.hexdigest()
