import numpy as np
import pytest
from matplotlib.figure import Figure

import tfrl


def history(gaps):
    made = tfrl.History()
    made.add_episodes(np.arange(len(gaps)) + 1, np.zeros(len(gaps)), np.ones(len(gaps)), {}, gaps)
    return made


def test_compares_the_mean_and_range_of_seeds_under_names_kept_as_text():
    axes = Figure().subplots()
    figure = tfrl.plot_regret({"_first": [history([1, 0, 1]), history([3, 2, 1])], r"$\oops$": history([9, 9])}, axes)
    assert [line.get_ydata().tolist() for line in axes.lines] == [[2, 3, 4], [9, 18]]
    assert {*map(tuple, axes.collections[0].get_paths()[0].vertices)} >= {(3, 2), (3, 6)}
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"$\oops$", "_first"]
    figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("runs", "message"), [([tfrl.History()], "on a TableBandit"), ([history([1]), history([1, 1])], "equally long")]
)
def test_refuses_runs_that_cannot_be_compared(runs, message):
    with pytest.raises(ValueError, match=message):
        tfrl.plot_regret({"agent": runs})
