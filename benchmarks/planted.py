"""Data sets of known rank, for measuring how often a criterion finds it.

A data set is determined by its kind, its half and its number. Rules are tuned on the half "design" and
evaluated on the half "unseen". Shapes recur, so that the data sets share compilations. The order of the
random draws defines the published data sets, so it must not change.
"""

from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy.signal import lfilter

import steadfact as sf

TABLE_KINDS = (
    "simple", "dense", "tied", "weak", "correlated", "minor factors", "narrow", "small N", "wide",
    "heavy tails", "Likert", "missing", "serial", "many factors", "modest loadings", "skewed",
    "zero-inflated", "repeated measures", "log-ratios", "outlying rows", "duplicated rows",
    "dependent columns", "halves",
)  # fmt: skip
TENSOR_KINDS = (
    "non-negative", "signed", "tied", "weak", "correlated", "few slices", "heavy tails", "missing", "ragged",
    "high rank", "collinear", "outlying rows", "halves",
)  # fmt: skip
SETS_PER_KIND = 7

# Part of every seed. Increment it once the half "unseen" has influenced a rule.
_SEED_VERSION = 2
# The minimum and maximum rank.
_RANK_RANGE_BY_TABLE_KIND = {
    "narrow": (1, 3),
    "small N": (1, 4),
    "wide": (1, 6),
    "missing": (1, 5),
    "many factors": (11, 12),
    "modest loadings": (3, 3),
    "log-ratios": (1, 4),
}
_DEFAULT_TABLE_RANK_RANGE = (1, 7)
# The minimum and maximum number of rows.
_ROW_RANGE_BY_TABLE_KIND = {
    "small N": (50, 100),
    "wide": (40, 100),
    "weak": (400, 1500),
    "minor factors": (500, 3000),
    "serial": (2000, 6000),
    "missing": (400, 400),
    "many factors": (500, 1000),
    "modest loadings": (100, 100),
}
_DEFAULT_ROW_RANGE = (250, 1000)
# Other kinds, except "dense", alternate between dense loadings and simple structure.
_SIMPLE_STRUCTURE_KINDS = (
    "simple", "correlated", "narrow", "Likert", "minor factors", "many factors", "modest loadings",
    "dependent columns",
)  # fmt: skip
_DENSE_COMMUNALITY = 0.6
# The range of a weak factor's sum of squared loadings, relative to the noise variance.
_WEAK_FACTOR_STRENGTHS = (0.8, 1.6)
# Of Student's t distribution, for heavy tails.
_DEGREES_OF_FREEDOM = 4
_SPIKE_RATE = 0.1
_ROWS_PER_SUBJECT = 5
_MINOR_FACTOR_COUNT = 50
_MINOR_FACTOR_DECAY = 0.97
_LIKERT_THRESHOLDS = (-1.3, -0.45, 0.45, 1.3)
_MODEST_LOADING = 0.55
_OUTLIER_MULTIPLIERS = (10, 30, 100)
_COLLINEAR_COSINE = 0.99
_HIGH_TENSOR_RANKS = (5, 6, 7, 5, 6, 8, 10)
_NOISE_TENSOR_SHAPES = ((15, 10, 12), (8, 12, 4), (20, 20, 30), (5, 30, 6))


class PlantedDataset(NamedTuple):
    kind: str
    model: object
    data: object
    rank: int  # the true rank
    options: dict  # keyword arguments of `select_rank`


def _create_rng(*key):
    return np.random.default_rng(crc32(repr((_SEED_VERSION, *key)).encode()))


def _draw_simple_structure(rng, D, rank, min_loading=0.5, max_loading=0.85, cross_loading_std=0.08):
    W = rng.normal(0, cross_loading_std, (D, rank))
    if rank:
        main_loadings = rng.uniform(min_loading, max_loading, D) * rng.choice([-1, 1], D)
        W[np.arange(D), np.arange(D) % rank] = main_loadings
    return W


def _draw_dense_parameters(rng, kind, D, rank):
    """Return W and the noise standard deviations."""
    W = rng.normal(size=(D, rank)) * np.sqrt(_DENSE_COMMUNALITY / (1 - _DENSE_COMMUNALITY) / max(rank, 1))
    sigma = np.sqrt(rng.uniform(0.5, 1.5, D))
    if kind == "tied":
        W = np.linalg.qr(W).Q * np.sqrt(1.5 * D / max(rank, 1))
        sigma = np.ones(D)
    if kind == "weak" and rank:
        W[:, -1] *= np.sqrt(rng.uniform(*_WEAK_FACTOR_STRENGTHS) / ((W[:, -1] / sigma) ** 2).sum())
    return W, sigma


def _draw_simple_parameters(rng, kind, D, rank):
    """Return W and the noise standard deviations."""
    if kind == "tied":
        W = _draw_simple_structure(rng, D, rank, min_loading=0.7, max_loading=0.7, cross_loading_std=0)
    elif kind == "modest loadings":
        W = _draw_simple_structure(rng, D, rank, _MODEST_LOADING, _MODEST_LOADING, cross_loading_std=0)
    else:
        W = _draw_simple_structure(rng, D, rank)
    if kind == "weak" and rank:
        is_on_last_factor = np.arange(D) % rank == rank - 1
        strength = rng.uniform(*_WEAK_FACTOR_STRENGTHS)
        W[:, -1] = is_on_last_factor * np.sqrt(strength / is_on_last_factor.sum() / 1.2)
    if kind == "correlated":
        correlation = rng.uniform(0.3, 0.6)
        W = W @ np.linalg.cholesky(correlation + (1 - correlation) * np.eye(rank))
    return W, np.sqrt((1 - (W**2).sum(1)).clip(0.1))


def filter_autoregressive(innovations, coefficient):
    """Return an AR(1) process of unit variance in each column. The first half is discarded as burn-in."""
    series = lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], innovations, axis=0)
    return series[len(innovations) // 2 :]


def _assign_subjects(row_count):
    return np.arange(row_count) // _ROWS_PER_SUBJECT


def _add_outlying_rows(rng, rows):
    """Multiply one to three rows by a large number."""
    outlier_indices = rng.choice(len(rows), rng.integers(1, 4), replace=False)
    rows[outlier_indices] *= rng.choice(_OUTLIER_MULTIPLIERS)
    return rows


def _add_duplicates(rng, units, is_partial):
    """Append a copy of every unit, or of a random 10% to 60% of them."""
    is_copied = rng.uniform(size=len(units)) < (rng.uniform(0.1, 0.6) if is_partial else 1)
    return np.concatenate([units, units[is_copied]])


def _add_dependent_columns(rng, Y, W, number):
    """Append a total score, a copy of a column, or the rounded mean of each factor's items."""
    if number % 3 == 0:
        return np.column_stack([Y, Y.sum(1)])
    if number % 3 == 1:
        return np.column_stack([Y, Y[:, rng.integers(Y.shape[1])]])
    scoring_keys = np.sign(W) * (abs(W) == abs(W).max(1, keepdims=True))
    return np.column_stack([Y, (Y @ scoring_keys / abs(scoring_keys).sum(0)).round(3)])


def _draw_rows(rng, kind, row_count, W, sigma, is_second_variant):
    D, rank = W.shape
    # The factor scores, and then the noise.
    sources = rng.normal(size=(row_count, rank + D))
    if kind == "heavy tails":
        # The outliers are single cells, or entire rows in the second variant.
        scale_shape = (row_count, 1 if is_second_variant else rank + D)
        sources /= np.sqrt(rng.chisquare(_DEGREES_OF_FREEDOM, scale_shape) / (_DEGREES_OF_FREEDOM - 2))
    if kind == "serial":
        # The second variant resembles calcium imaging: sparse spikes that decay slowly, plus white noise.
        shape = (2 * row_count, rank + D)
        spikes = (rng.poisson(_SPIKE_RATE, shape) - _SPIKE_RATE) / np.sqrt(_SPIKE_RATE)
        innovations = spikes if is_second_variant else rng.normal(size=shape)
        sources = filter_autoregressive(innovations, rng.uniform(0.85, 0.97))
    if kind == "repeated measures":
        # Subjects have stable levels in every source, which explain 30% to 70% of its variance.
        subject_ids = _assign_subjects(row_count)
        stable_fraction = rng.uniform(0.3, 0.7)
        subject_levels = sources[subject_ids * _ROWS_PER_SUBJECT]
        sources = np.sqrt(1 - stable_fraction) * rng.normal(size=sources.shape)
        sources += np.sqrt(stable_fraction) * subject_levels
    if kind == "skewed" and not is_second_variant:
        sources = rng.exponential(size=sources.shape) - 1
    Y = sources[:, :rank] @ W.T + sources[:, rank:] * sigma
    if kind == "skewed" and is_second_variant:
        Y = np.exp(rng.uniform(0.3, 0.6) * Y / Y.std(0))
    if kind == "zero-inflated":
        # Values below a detection limit are zero, or in the second variant random cells drop out.
        zero_fraction = rng.uniform(0.2, 0.5)
        if is_second_variant:
            Y = (Y / Y.std(0) + 2).clip(0) * (rng.uniform(size=Y.shape) > zero_fraction / 2)
        else:
            Y = (Y - np.quantile(Y, zero_fraction, axis=0)).clip(0)
    if kind == "serial" and is_second_variant:
        Y += rng.normal(size=Y.shape) * sigma / 2
    if kind == "minor factors":
        # As in Tucker, Koopman and Linn (1969), many minor factors explain a tenth of the unique variance.
        minor_scales = _MINOR_FACTOR_DECAY ** np.arange(_MINOR_FACTOR_COUNT)
        minor_loadings = rng.normal(size=(D, _MINOR_FACTOR_COUNT)) * minor_scales
        minor_scores = rng.normal(size=(row_count, _MINOR_FACTOR_COUNT))
        Y += minor_scores @ minor_loadings.T * sigma / np.linalg.norm(minor_loadings, axis=1) / 3
    if kind == "Likert":
        latent_responses = Y / Y.std(0) + rng.uniform(-0.8, 0.8, D)
        Y = 1.0 + np.digitize(latent_responses, _LIKERT_THRESHOLDS)
    if kind == "missing":
        missing_fraction = 0.3 if is_second_variant else 0.1
        Y[rng.uniform(size=Y.shape) < missing_fraction] = np.nan
    return Y


def _choose_column_count(rng, kind, rank):
    fixed_counts = {"narrow": max(3 * rank, 6), "wide": 500, "missing": 24, "modest loadings": 12}
    column_counts = [count for count in (12, 24, 50) if 4 * rank <= count <= 12 * max(rank, 2)]
    return fixed_counts.get(kind, int(rng.choice(column_counts)))


def make_table(kind, half, number):
    """Make a table for factor analysis. Number 0 has rank 0, unless the kind has a minimum rank above 1."""
    rng = _create_rng("table", kind, half, number)
    min_rank, max_rank = _RANK_RANGE_BY_TABLE_KIND.get(kind, _DEFAULT_TABLE_RANK_RANGE)
    rank = 0 if number == 0 and min_rank == 1 else int(rng.integers(min_rank, max_rank + 1))
    D = _choose_column_count(rng, kind, rank)
    is_dense = kind == "dense" or (kind not in _SIMPLE_STRUCTURE_KINDS and number % 2 == 0)
    draw_parameters = _draw_dense_parameters if is_dense else _draw_simple_parameters
    W, sigma = draw_parameters(rng, kind, D, rank)
    min_row_count, max_row_count = _ROW_RANGE_BY_TABLE_KIND.get(kind, _DEFAULT_ROW_RANGE)
    row_count = int(rng.integers(min_row_count, max_row_count + 1))
    is_second_variant = number // 2 % 2 == 1
    Y = _draw_rows(rng, kind, row_count, W, sigma, is_second_variant)
    options = {}
    match kind:
        case "repeated measures":
            options = {"groups": _assign_subjects(row_count)}
        case "halves":
            options = {"groups": np.arange(row_count) % 2} if is_second_variant else {"folds": 2}
        case "log-ratios":
            Y = np.exp(Y) / np.exp(Y).sum(1, keepdims=True)
            options = {"preprocess": ["clr", "standardize"]}
        case "outlying rows":
            Y = _add_outlying_rows(rng, Y + 3 * is_second_variant)
        case "duplicated rows":
            Y = _add_duplicates(rng, Y, is_partial=is_second_variant)
        case "dependent columns":
            Y = _add_dependent_columns(rng, Y, W, number)
    return PlantedDataset(kind=kind, model=sf.FactorAnalysis(), data=Y, rank=rank, options=options)


def _rotate_to_cosine(vector, reference, cosine):
    """Return the vector between the two that has this cosine with `reference`, and the norm of `vector`."""
    direction = reference / np.linalg.norm(reference)
    orthogonal = vector - (vector @ direction) * direction
    orthogonal /= np.linalg.norm(orthogonal)
    return np.linalg.norm(vector) * (cosine * direction + np.sqrt(1 - cosine**2) * orthogonal)


def _draw_tensor_signal(rng, kind, rank, slice_lengths, column_count):
    """Return the stacked slices of a PARAFAC2 model, whose profiles shift by one row in each slice."""
    is_signed = kind == "signed"
    A = rng.uniform(0.1, 1.1, (len(slice_lengths), rank))
    profiles = rng.normal(size=(min(slice_lengths), rank))
    C = rng.normal(size=(column_count, rank)) if is_signed else rng.uniform(size=(column_count, rank))
    if kind == "correlated":
        C = 0.6 * C + 0.4 * rng.uniform(size=(column_count, 1))
    if kind == "collinear":
        C[:, 1] = _rotate_to_cosine(C[:, 1], C[:, 0], _COLLINEAR_COSINE)
    if not is_signed:
        profiles = np.maximum(profiles, 0)
    if kind in ("tied", "weak"):
        A, profiles, C = (factor / np.linalg.norm(factor, axis=0) for factor in (A, profiles, C))
    if kind == "weak":
        A[:, -1:] *= rng.uniform(0.25, 0.4)
    B = [
        np.roll(np.pad(profiles, ((0, length - len(profiles)), (0, 0))), slice_index, axis=0)
        for slice_index, length in enumerate(slice_lengths)
    ]
    if is_signed:
        B = [np.linalg.qr(rng.normal(size=(len(Bi), len(Bi)))).Q @ Bi for Bi in B]
    return np.vstack([Bi * a @ C.T for Bi, a in zip(B, A, strict=True)])


def _draw_slices(rng, kind, rank, slice_lengths, column_count):
    signal = _draw_tensor_signal(rng, kind, rank, slice_lengths, column_count)
    if kind == "heavy tails":
        noise = rng.standard_t(_DEGREES_OF_FREEDOM, signal.shape)
    else:
        noise = rng.normal(size=signal.shape)
    noise_ratio = rng.uniform(0.2, 0.6)
    if kind == "collinear":
        # With more noise, the difference between the two columns is below the limit of detection.
        noise_ratio /= 2
    if kind != "signed":
        # The more non-negative components there are, the less of the signal distinguishes each one.
        noise_ratio /= max(rank / 2, 1) ** 0.5
    noise_scale = noise_ratio * np.linalg.norm(signal) / np.linalg.norm(noise) if rank else 1
    X = signal + noise * noise_scale
    if kind == "missing":
        X[rng.uniform(size=X.shape) < rng.uniform(0.1, 0.3)] = np.nan
    if kind == "outlying rows":
        X = _add_outlying_rows(rng, X)
    return np.split(X, np.cumsum(slice_lengths)[:-1])


def make_tensor(kind, half, number):
    """Make slices for PARAFAC2."""
    rng = _create_rng("tensor", kind, half, number)
    min_rank = 2 if kind in ("tied", "weak", "correlated", "collinear") else 1
    rank = int(rng.integers(min_rank, 5))
    if kind == "high rank":
        rank = _HIGH_TENSOR_RANKS[number]
    elif number == 0 and kind in ("non-negative", "signed", "heavy tails", "ragged"):
        rank = 0
    lengths_by_kind = {"few slices": [30] * 6, "ragged": [10 + 7 * i % 31 for i in range(16)]}
    slice_lengths = lengths_by_kind.get(kind, [20] * 20)
    X = _draw_slices(rng, kind, rank, slice_lengths, column_count=10 if kind == "few slices" else 30)
    model = sf.Parafac2(non_negative="A" if kind == "signed" else True)
    options = {"folds": 2} if kind == "halves" else {}
    return PlantedDataset(kind=kind, model=model, data=X, rank=rank, options=options)


def make_noise(half, number):
    """Make independent noise, of which every fifth data set is a tensor.

    A third are normal, a third have heavy tails, and a third have outlying or duplicated rows.
    """
    rng = _create_rng("noise", half, number)
    if number % 5 == 4:
        shape = _NOISE_TENSOR_SHAPES[number // 5 % len(_NOISE_TENSOR_SHAPES)]
        model = sf.Parafac2(non_negative=number // 20 % 2 == 1)
    else:
        row_count = int(np.exp(rng.uniform(np.log(50), np.log(2000))))
        shape = (row_count, int(rng.choice([3, 4, 5, 6, 9, 12, 24])))
        model = sf.FactorAnalysis()
    X = rng.standard_t(_DEGREES_OF_FREEDOM, shape) if number % 3 == 2 else rng.standard_normal(shape)
    if number % 7 == 0:
        X = X.round()
    if number % 3 == 0 and rng.uniform() < 0.5:
        X = _add_outlying_rows(rng, X.reshape(-1, shape[-1])).reshape(shape)
    elif number % 3 == 0:
        X = _add_duplicates(rng, X, is_partial=rng.uniform() < 0.5)
    return PlantedDataset(kind="noise", model=model, data=X, rank=0, options={})


def list_dataset_keys(half, noise_count):
    """Return the family and the generator's arguments of every data set in one half."""
    return [
        *(("tensor", (kind, half, number)) for kind in TENSOR_KINDS for number in range(SETS_PER_KIND)),
        *(("table", (kind, half, number)) for kind in TABLE_KINDS for number in range(SETS_PER_KIND)),
        *(("noise", (half, number)) for number in range(noise_count)),
    ]


def make_dataset(key):
    """Make the data set of an item of `list_dataset_keys`."""
    family, arguments = key
    generators = {"table": make_table, "tensor": make_tensor, "noise": make_noise}
    return generators[family](*arguments)
