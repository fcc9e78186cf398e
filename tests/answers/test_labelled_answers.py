"""The check of an answer, on the labelled answers that were kept aside. `pytest -s` prints the figures."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

from labelled_answers import Score, play, rows_of, scenarios


def test_wrong_numbers_are_flagged_and_right_ones_are_not(science):
    chosen, score = scenarios(os.environ.get("LABELLED_ANSWERS", "held_out")), Score()
    with ThreadPoolExecutor(2) as players:
        list(players.map(functools.partial(play, science), chosen, [rows_of(scenario) for scenario in chosen]))
    for scenario in chosen:
        score.add(science, scenario)
    print(score)
    assert score.answers >= 100
    assert len(score.missed) <= 0.02 * score.wrong, score.missed
    assert len(score.false_alarms) <= 0.03 * score.right, score.false_alarms
