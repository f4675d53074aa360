"""Small results and settings that together hold every built-in saved type.

`python -m tests.saved_fixtures` writes them to tests/saved in the current format. Run it once for a new
format, and keep the files of earlier formats. steadfact 0.5.0 wrote the files of format 1.
"""

import datetime as dt
import json
import warnings
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa

import steadfact as sf
from steadfact import constraints
from steadfact.data.simulate import shifting_profiles
from steadfact.io.format2.encoding import encode_value
from steadfact.io.netcdf import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent / "saved"


def doubled(rows):
    """A user's preprocessing step. The saved files hold this name."""
    return 2 * rows


def make_table():
    rng = np.random.default_rng(0)
    rows = np.exp(rng.normal(size=(60, 1)) * [1, 1, 1, -1, -1, -1] + 0.5 * rng.normal(size=(60, 6)))
    rows[3, 2] = np.nan
    return pd.DataFrame(rows, pd.date_range("2024-01-01", periods=60, name="day"), list("abcdeü"))


def make_slices():
    slices, *_ = shifting_profiles((6, 5, 4), [1])
    return {f"s{index}": pd.DataFrame(X, columns=list("wxyz")) for index, X in enumerate(slices)}


def make_row_labels():
    """Return indexes of length 5 that steadfact 0.5.0 saved but could not load."""

    def make_times(zone, unit="us"):
        return pd.date_range("2024-03-29", periods=5, tz=zone, unit=unit)

    def make_arrow_index(values, arrow_type):
        return pd.Index(pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type)))

    return {
        "utc": make_times("UTC"),
        "fixed_offset": make_times(dt.timezone(dt.timedelta(hours=5, minutes=30)), unit="ns"),
        "dateutil_zone": make_times(dateutil.tz.gettz("Europe/Oslo"), unit="s"),
        "dateutil_utc": make_times(dateutil.tz.tzutc()),
        "dateutil_offset": make_times(dateutil.tz.tzoffset("X", -3600)),
        "utc_intervals": pd.interval_range(pd.Timestamp("2024-03-29", tz="UTC"), periods=5),
        "utc_categories": pd.CategoricalIndex(make_times("UTC")),
        "arrow_dictionary": make_arrow_index(list("abcde"), pa.dictionary(pa.int8(), pa.string())),
        "arrow_decimal": make_arrow_index([Decimal(count) / 4 for count in range(5)], pa.decimal128(5, 2)),
        "arrow_timestamp": make_arrow_index(make_times("UTC").tolist(), pa.timestamp("us", "+02:00")),
    }


def make_labeled_slices():
    row_labels = make_row_labels()
    slices, *_ = shifting_profiles((len(row_labels), 5, 4), [1])
    return {name: pd.DataFrame(X, index) for (name, index), X in zip(row_labels.items(), slices, strict=True)}


def make_settings():
    """Return an instance of each saved type that `make_results` does not hold."""
    return [
        constraints.Box(0, 1),
        constraints.Fixed(np.ones((4, 1))),
        constraints.L1(1),
        constraints.L2Ball(1),
        constraints.LinearDynamics(1, np.eye(5)),
        constraints.Simplex(),
        constraints.SliceSmoothness(1),
        constraints.Smoothness(1, np.eye(4)),
        constraints.TotalVariation(1),
        constraints.Unimodal(),
        constraints.Ridge(1),
        sf.ARD(),
        sf.Horseshoe(),
        sf.Orthogonal(),
        sf.Pattern({"f": ["a", "b"]}),
        sf.Triangular(anchors=["a"]),
        sf.Target(make_table().iloc[:2].T),
        sf.preprocess.CLR(0.5),
    ]


def make_results():
    """Return the results by file name, without the format version."""
    table = make_table()
    factor_model = sf.FactorAnalysis(prior=sf.Prior(loading_scale={"a": 2}))
    parafac2_model = sf.Parafac2(non_negative=True, starts=2)
    steps = [np.log, doubled, "standardize"]
    design = {"folds": 3, "repeats": 1}
    with warnings.catch_warnings(action="ignore", category=sf.FitWarning):
        return {
            "factor-study": sf.select_rank(factor_model, table, [1, 2], preprocess=steps, **design),
            "parafac2-study": sf.select_rank(
                parafac2_model, make_slices(), [1], preprocess="unit_norm", **design
            ),
            "factor-fit": sf.FactorAnalysis().fit(np.log(table), 1),
            "grouped-posterior": sf.sample(
                sf.FactorAnalysis(), np.log(table).fillna(0), 1, chains=2, draws=10, groups=np.arange(60) // 6
            ),
            "posterior": sf.sample(sf.FactorAnalysis(), np.log(table), 1, chains=2, draws=10),
            "labeled-fit": parafac2_model.fit(make_labeled_slices(), 1),
        }


def describe_layout(value):
    """Return the key paths that are saved for each type in `value`, with nested keys and table columns."""
    paths_by_type = defaultdict(set)

    def visit_node(node, type_name, path):
        if isinstance(node, list):
            for item in node:
                visit_node(item, type_name, path)
        elif isinstance(node, dict):
            if "$object" in node:
                type_name = node["$object"]
                path = ()
                paths_by_type.setdefault(type_name, set())
            if "$type" in node:
                # The keys belong to a codec. Collections and tables have their contents under one of these.
                visit_node(node.get("items", node.get("values")), type_name, path)
                return
            if "$variable" in node:
                return
            for key, item in node.items():
                if not key.startswith("$"):
                    paths_by_type[type_name].add("/".join((*path, key)))
                    visit_node(item, type_name, (*path, key))

    visit_node(encode_value(value).document["root"], None, ())
    return {type_name: sorted(paths) for type_name, paths in sorted(paths_by_type.items())}


def write_fixtures():
    results = make_results()
    for name, result in results.items():
        path = FIXTURE_DIRECTORY / f"{name}-{FORMAT_VERSION}.nc"
        sf.save(result, path)
        path.with_suffix(".json").write_text(json.dumps(result.to_dict()) + "\n")
    layout = describe_layout([*results.values(), *make_settings()])
    (FIXTURE_DIRECTORY / f"layout-{FORMAT_VERSION}.json").write_text(json.dumps(layout, indent=1) + "\n")


if __name__ == "__main__":
    write_fixtures()
