"""Worded answers become ordered numbers, or raise an error that asks for their order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.surveys import AGREEMENT, convert_to_words, simulate_metadata, simulate_ratings

GERMAN = ["nie", "selten", "manchmal", "oft", "immer"]
SEVEN_POINT = [*AGREEMENT[:2], "Somewhat disagree", AGREEMENT[2], "Somewhat agree", *AGREEMENT[3:]]


@pytest.mark.parametrize(
    "answers",
    [
        AGREEMENT,
        SEVEN_POINT,
        ["Disagree strongly", "Disagree a little", "Neutral", "Agree a little", "Agree strongly"],
        ["Very dissatisfied", "Dissatisfied", "Satisfied", "Very satisfied"],
        ["Very unlikely", "Unlikely", "Somewhat likely", "Very likely"],
        ["Slightly satisfied", "Moderately satisfied", "Very satisfied", "Extremely satisfied"],
        [f"{score} {answer}" for score, answer in enumerate(AGREEMENT, 1)],
        ["NEVER", "rarely ", "Sometimes", "Often", "Always"],
        ["None", "Mild", "Moderate", "Severe"],
        ["Not at all", "Several days", "More than half the days", "Nearly every day"],
        [f"{score} = {answer}" for score, answer in enumerate(GERMAN, 1)],
        [f"{answer} ({score})" for score, answer in enumerate(GERMAN, 1)],
        ["1 - Not at all", "2", "3", "4", "5 - Very much"],
    ],
    ids=lambda answers: answers[0],
)
def test_answers_with_a_certain_order_are_scored(answers):
    ratings = simulate_ratings(high=len(answers))
    ratings["q2"] = ratings["q2"].clip(lower=2)

    dataset = read(simulate_metadata().join(convert_to_words(ratings, answers)))

    pd.testing.assert_frame_equal(dataset.data, ratings.astype(float))


def test_five_and_seven_point_items_keep_their_own_steps():
    short, long = simulate_ratings(), simulate_ratings(high=7).add_prefix("long_")
    survey = convert_to_words(short, AGREEMENT).join(convert_to_words(long, SEVEN_POINT))

    assert_array_equal(read(survey).data, short.join(long))


def test_ordered_categoricals_are_scored(tmp_path):
    ratings = simulate_ratings()
    survey = convert_to_words(ratings, GERMAN).astype(pd.CategoricalDtype(GERMAN, ordered=True))
    survey["Alter"] = pd.Categorical(["18-24", "> 64"] * 100, ordered=True)
    survey.to_parquet(tmp_path / "x.parquet")

    assert_array_equal(read(survey).data, ratings)
    assert_array_equal(read(tmp_path / "x.parquet").data, ratings)


@pytest.mark.parametrize("levels", [GERMAN, "|".join(GERMAN), dict(zip(GERMAN, range(1, 6), strict=True))])
def test_unknown_answers_need_levels(levels):
    ratings = simulate_ratings()
    survey = simulate_metadata().join(convert_to_words(ratings, GERMAN))

    with pytest.raises(ValueError, match=r"'q1'.*rating scale.*levels="):
        read(survey)
    with pytest.raises(ValueError, match="levels="):
        read(survey, columns="q*")
    assert_array_equal(read(survey, levels=levels).data, ratings)


def test_categoricals_need_not_list_their_levels_alike():
    ratings = simulate_ratings()
    ratings["q1"] = ratings["q1"].clip(lower=2)
    german = convert_to_words(ratings, GERMAN).astype(pd.CategoricalDtype(GERMAN, ordered=True))
    german["q1"] = german["q1"].cat.remove_unused_categories()
    alphabetical = convert_to_words(ratings, AGREEMENT).astype(pd.CategoricalDtype(ordered=True))

    for survey in (german, alphabetical, ratings.astype("category")):
        assert_array_equal(read(survey).data, ratings)


def test_numbered_non_answer_is_missing():
    ratings = simulate_ratings()
    survey = convert_to_words(ratings, ["1 = a", "2 = b", "3 = c", "4 = d", "5 = Don't know"])

    assert_array_equal(read(survey).data, ratings.where(ratings < 5))


@pytest.mark.parametrize(
    "other_items", [simulate_metadata(), convert_to_words(simulate_ratings(1), AGREEMENT)]
)
def test_items_worded_as_ranges_need_levels(other_items):
    ranges = convert_to_words(simulate_ratings(item_count=4, high=3), ["0", "1-2 times", "3-5 times"])

    with pytest.raises(ValueError, match=r"'often_q1'.*levels="):
        read(ranges.add_prefix("often_").join(other_items))


def test_wordings_without_a_certain_order_raise():
    survey = convert_to_words(simulate_ratings(), ["Never", "Occasionally", "Sometimes", "Often", "Always"])

    with pytest.raises(ValueError, match=r"order of '(Occasionally|Sometimes)'"):
        read(survey)


def test_non_answer_must_be_declared():
    ratings = simulate_ratings()
    survey = convert_to_words(ratings, AGREEMENT)
    survey.loc[:5, "q7"] = "Don't know"

    with pytest.raises(ValueError, match=r"'q7'.*Don't know.*missing="):
        read(survey)
    assert_array_equal(read(survey, missing="Don't know").data, ratings.mask(survey == "Don't know"))


def test_none_among_numbers_is_text_until_it_is_scored():
    ratings = simulate_ratings(low=0, high=4)
    survey = ratings.astype(str).replace("0", "None")

    with pytest.raises(ValueError, match=r"text among numbers: 'None'.*levels='None=0'"):
        read(survey)
    assert_array_equal(read(survey, levels="None=0").data, ratings)


def test_yes_and_no_are_items_only_without_a_graded_scale():
    binary = simulate_ratings(1, high=2).add_prefix("has_")
    words = convert_to_words(binary, ["No", "Yes"])

    assert_array_equal(read(words).data, binary - 1)
    assert list(read(words.join(simulate_ratings())).covariates) == list(words)


def test_worded_covariates_of_measurements_stay_text(table):
    severity = np.random.default_rng(0).choice(["Mild", "Moderate", "Severe"], (400, 3))
    covariates = pd.DataFrame(severity, columns=["pain", "nausea", "fatigue"])

    pd.testing.assert_frame_equal(read(table.join(covariates)).covariates, covariates)


@pytest.mark.parametrize(
    "bands",
    [
        ["18-24", "25-64", "> 64"],
        ["<65", "65+"],
        ["0", "1-2", "3 to 5"],
        ["0", "1", "2+"],
        ["1,2,3", "2", "1,3"],
    ],
)
def test_bands_and_choice_lists_are_covariates(bands):
    survey = simulate_ratings().assign(x=np.resize(bands, 200))
    assert set(read(survey).covariates["x"]) == set(bands)


def test_two_circled_answers_are_not_a_band():
    survey = simulate_ratings().astype(str)
    survey.loc[9, "q1"] = "3-4"

    with pytest.raises(ValueError, match="text among numbers: '3-4'"):
        read(survey)
