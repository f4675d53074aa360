from steadfact.plots.labels import shorten_labels, to_strings


def test_distinct_labels_remain_distinct_when_shortened():
    questions = [f"How often do you feel {mood} when you are at work?" for mood in ("sad", "angry", "calm")]
    dates = to_strings([20240101.0, 20240102.0])
    assert len(set(shorten_labels([*questions, *dates]))) == 5
