"""Chunks that bound temporary memory, and padded sizes that let similar shapes share a compilation."""

from collections.abc import Iterator


def ceil_divide[T](dividend: T, divisor: T | int) -> T:
    """Divide integers, or arrays of them, rounding up."""
    return -(-dividend // divisor)  # type: ignore[operator]


def round_up_to_multiple(size: int, multiple: int) -> int:
    return ceil_divide(size, multiple) * multiple


def round_up_size(size: int) -> int:
    """Round up to four significant bits, which adds at most an eighth."""
    return round_up_to_multiple(size, 2 ** max(size.bit_length() - 4, 0))


def halve_to_fit(max_size: int, required_size: int) -> int:
    """Halve `max_size` as often as the result still holds `required_size`."""
    halving_count = (max_size // required_size).bit_length() - 1
    return max_size >> halving_count


def choose_chunk_size(item_entries: int, max_entries: int) -> int:
    """Return how many items of `item_entries` array entries fit in `max_entries`, and at least 1."""
    return max(max_entries // item_entries, 1)


def iterate_chunks(extent: int | slice, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` that cover a length, or a slice with both bounds."""
    start, stop = (extent.start, extent.stop) if isinstance(extent, slice) else (0, extent)
    for first in range(start, stop, chunk_size):
        yield slice(first, min(first + chunk_size, stop))
