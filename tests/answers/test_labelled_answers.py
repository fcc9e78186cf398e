"""The check of an answer, on the labelled set. `pytest -s` prints the figures."""

import pytest
from labelled_answers import Score, play, scenarios


@pytest.mark.parametrize("part", ["held_out", "tuning"])
def test_wrong_numbers_are_flagged_and_right_ones_are_not(science, part):
    score = Score()
    for scenario in scenarios(part):
        play(science, scenario)
        score.add(science, scenario)
    print(f"{part}: {score}")
    assert score.answers >= 100
    assert len(score.missed) <= 0.02 * score.wrong, score.missed
    assert len(score.false_alarms) <= 0.03 * score.right, score.false_alarms
