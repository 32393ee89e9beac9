"""Runs of the noisy model go where the error is."""

import pytest

from graphq.plan.sensitivity import probe_adaptively


@pytest.mark.parametrize("culprit", [0, 37, 99])
def test_few_trials_single_out_the_one_layer_that_matters(culprit):
    trials = []

    def error(batch):
        trials.append(batch)
        return sum(50.0 if index == culprit else 0.1 for index in batch)

    found = probe_adaptively(error, [tuple(range(x, x + 10)) for x in range(0, 100, 10)], 23)
    assert found[culprit,] == 50 and len(trials) <= 23
    assert sorted(index for batch in found for index in batch) == list(range(100))


def test_it_stops_when_every_probe_stands_alone():
    assert probe_adaptively(sum, [(0, 1, 2)], 100) == {(0,): 0, (1,): 1, (2,): 2}
