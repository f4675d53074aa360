"""Chunks cover their range, and padding stays within its stated bound."""

import pytest

from steadfact.numerics.chunking import halve_to_fit, iterate_chunks, round_up_size


@pytest.mark.parametrize("chunk_size", [1, 3, 10, 50])
@pytest.mark.parametrize(
    ("extent", "expected"), [(0, range(0)), (10, range(10)), (slice(4, 14), range(4, 14))]
)
def test_chunks_cover_the_extent_in_order(extent, expected, chunk_size):
    chunks = [range(100)[chunk] for chunk in iterate_chunks(extent, chunk_size)]

    assert [index for chunk in chunks for index in chunk] == list(expected)
    assert all(0 < len(chunk) <= chunk_size for chunk in chunks)


def test_rounding_up_adds_at_most_an_eighth_and_merges_sizes():
    rounded_sizes = {size: round_up_size(size) for size in range(1, 2049)}

    assert all(size <= rounded <= size * 9 / 8 for size, rounded in rounded_sizes.items())
    assert len({rounded_sizes[size] for size in range(1025, 2049)}) == 8


def test_halving_gives_the_smallest_size_that_fits():
    for required_size in range(1, 1001):
        size = halve_to_fit(1000, required_size)

        assert size // 2 < required_size <= size
