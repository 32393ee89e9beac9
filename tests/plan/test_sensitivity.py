"""Runs of the noisy model go where the error is."""

import pytest

from graphq.plan.sensitivity import probe_adaptively


@pytest.mark.parametrize("culprit", [0, 37, 99])
def test_few_runs_single_out_the_one_layer_that_matters(culprit):
    runs = []

    def error(batch, sample):
        runs.append(batch)
        return sum(50.0 if index == culprit else 0.1 for index in batch)

    found = probe_adaptively(error, [tuple(range(x, x + 10)) for x in range(0, 100, 10)], 24, 4)
    assert set(found[culprit,]) == {50} and len(runs) <= 25
    assert sorted(index for batch in found for index in batch) == list(range(100))


def test_it_stops_when_every_sample_is_used():
    assert probe_adaptively(lambda batch, sample: sample + 1, [(0, 1)], 100, 2) == {
        (0,): [1, 2],
        (1,): [1, 2],
    }
