"""Correlation tables as papers print them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.surveys import simulate_ratings

NAMES = ["Anxiety", "Low mood", "Stress", "Sleep", "Self esteem", "Life satisfaction"]
CORRELATIONS = simulate_ratings(item_count=6).corr().round(2).to_numpy()


def format_cell(row, column, triangle, diagonal, has_stars):
    if row == column:
        return diagonal
    if triangle == ("upper" if row > column else "lower"):
        return ""
    value = CORRELATIONS[row, column]
    return f"{value:.2f}".replace("0.", ".").replace("-", "−") + "**" * bool(has_stars and value > 0.2)


def print_table(triangle, diagonal, numbering, summaries, has_stars):
    cells = [
        [format_cell(row, column, triangle, diagonal, has_stars) for column in range(6)] for row in range(6)
    ]
    table = pd.DataFrame(cells, index=NAMES, columns=NAMES)
    if numbering:
        table.columns = range(1, 7)
        table.index = pd.Index([numbering.format(*pair) for pair in enumerate(NAMES, 1)], name="Variable")
    if summaries == "rows":
        table.loc["M"], table.loc["SD"] = "3.10", "0.95"
    elif summaries == "columns":
        table.insert(0, "SD", "0.95")
        table.insert(0, "M", "3.10")
    return table


@pytest.mark.parametrize("triangle", ["lower", "upper", "both"])
@pytest.mark.parametrize("numbering", [None, "{}. {}", "{1}"])
@pytest.mark.parametrize(
    ("diagonal", "summaries", "has_stars"),
    [("1", "rows", False), ("", None, False), ("—", "columns", True), ("(.85)", "rows", True)],
)
def test_printed_table_gives_the_matrix(tmp_path, triangle, numbering, diagonal, summaries, has_stars):
    text = print_table(triangle, diagonal, numbering, summaries, has_stars).to_csv()
    (tmp_path / "x.csv").write_text(f"Table 2\n{text}Note. ** p < .01\n", encoding="utf-8")

    dataset = sf.read(tmp_path / "x.csv")

    assert dataset.is_covariance
    assert dataset.data.columns.tolist() == NAMES
    assert_array_equal(dataset.data, CORRELATIONS)


@pytest.mark.parametrize("numbering", [None, "{}. {}"])
def test_triangle_may_have_short_rows_and_omit_its_last_column(tmp_path, numbering):
    lines = print_table("lower", "", numbering, None, False).iloc[:, :-1].to_csv().splitlines()
    (tmp_path / "x.csv").write_text("\n".join(line.rstrip(",") for line in lines), encoding="utf-8")

    assert_array_equal(sf.read(tmp_path / "x.csv").data, CORRELATIONS)


def test_triangle_may_omit_its_first_row_and_last_column():
    assert_array_equal(sf.read(print_table("lower", "", None, None, True).iloc[1:, :-1]).data, CORRELATIONS)


@pytest.mark.parametrize(("numbering", "summaries"), [("{}. {}", "columns"), (None, None)])
def test_plain_reliabilities_on_the_diagonal_are_ambiguous(numbering, summaries):
    with pytest.raises(ValueError, match="variance or a reliability"):
        sf.read(print_table("lower", ".85", numbering, summaries, False))


def test_spss_output_gives_its_coefficients(tmp_path):
    lines = [",," + ",".join(NAMES)]
    for name, cells in print_table("both", "1", None, None, True).iterrows():
        lines += [
            f"{name},Pearson Correlation,{','.join(cells)}",
            ",Sig. (2-tailed)" + ",.001" * 6,
            ",N" + ",200" * 6,
        ]
    (tmp_path / "x.csv").write_text("\n".join(lines), encoding="utf-8")

    assert_array_equal(sf.read(tmp_path / "x.csv").data, CORRELATIONS)


def test_variables_are_dropped_from_both_axes():
    dataset = sf.read(print_table("lower", "1", None, None, False), drop="Anxiety")
    assert_array_equal(dataset.data, CORRELATIONS[1:, 1:])


def test_data_frame_with_summary_rows_is_not_fitted_as_rows():
    with pytest.raises(ValueError, match="number of observations"):
        sf.FactorAnalysis().fit(print_table("both", "1", None, "rows", False), 1)


def test_only_rounding_error_is_smoothed():
    ratings = simulate_ratings(2)
    rounded = ratings.assign(total=ratings.sum(axis=1)).corr().round(2)
    mistyped = rounded.copy()
    mistyped.loc["q1", "q4"] = mistyped.loc["q4", "q1"] = -0.9

    dataset = sf.read(rounded)

    assert np.linalg.eigvalsh(rounded)[0] < -1e-5
    assert np.linalg.eigvalsh(dataset.data)[0] > -1e-12
    assert_allclose(dataset.data, rounded, atol=0.005)
    assert "Smoothed" in repr(dataset)
    with pytest.raises(ValueError, match="not positive semi-definite"):
        sf.FactorAnalysis().fit_covariance(sf.read(mistyped), 200, 3)


def test_square_table_of_small_values_is_not_a_correlation_table():
    values = pd.DataFrame(np.random.default_rng(0).random((6, 6)), index=NAMES).add_prefix("x")
    assert not sf.read(values).is_covariance
