import re

import numpy as np
import pytest

from protosweep.reports import figures


def texts_of(paint):
    """Matplotlib draws letters as outlines, and gives each text in a comment."""
    return re.findall(r"<!-- (.*?) -->", figures.draw("name", "caption", paint).svg)


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (1e-4, 1e-2, ["0.001", "0.01"]),
        (2e-5, 9e-5, ["2e\N{MINUS SIGN}05", "5e\N{MINUS SIGN}05"]),
        (0.9, 0.99, ["0.92", "0.98"]),
    ],
)
def test_a_log_axis_has_plain_numbers_and_names_stay_text(low, high, ticks):
    tried = [figures.Mark(value, 50 + index, 1, True, False) for index, value in enumerate(np.geomspace(low, high, 9))]
    texts = texts_of(lambda axes: figures.scores_by_setting(axes, tried, {}, [], True, 1, "$lr$", "score"))
    assert set(ticks) <= set(texts)
    assert [text for text in texts if "$" in text] == ["$lr$"]


def test_costs_that_lie_far_apart_have_plain_numbers_and_their_limit():
    points = [figures.Mark(1e3, 0.5, 0, True, False), figures.Mark(1e7, 0.9, 0, True, True)]
    texts = texts_of(lambda axes: figures.score_and_cost(axes, points, [3e5], "params", "acc"))
    assert {"1,000,000", "limit"} <= set(texts) and not [text for text in texts if "$" in text]
