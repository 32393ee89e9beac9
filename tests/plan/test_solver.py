"""The solver against trying every choice."""

import itertools

import numpy as np
import pytest

from graphq.plan.solver import Link, Problem, Row


def random_problem(seed, groups=6):
    random = np.random.default_rng(seed)
    rows = [
        [
            Row(random.uniform(2, 4), 0),
            *(Row(random.uniform(1, 3), random.uniform(0, 1), True) for _ in range(2)),
        ]
        for _ in range(groups)
    ]
    problem = Problem(rows, [Link(i, i + 1, random.uniform(0, 1.5)) for i in range(groups - 1)])
    return problem, [list(x) for x in itertools.product(range(3), repeat=groups)]


@pytest.mark.parametrize("seed", range(10))
def test_without_a_limit_the_choice_is_the_cheapest_of_all(seed):
    problem, choices = random_problem(seed)
    assert problem.cost(problem.cheapest()) == pytest.approx(min(map(problem.cost, choices)))


@pytest.mark.parametrize("seed", range(10))
def test_within_an_error_the_choice_is_nearly_the_cheapest(seed):
    problem, choices = random_problem(seed)
    limit = problem.error(problem.cheapest()) / 2
    found = problem.cheapest(limit)
    assert problem.error(found) <= limit
    assert problem.cost(found) <= 1.1 * min(problem.cost(x) for x in choices if problem.error(x) <= limit)


@pytest.mark.parametrize("seed", range(10))
def test_a_latency_budget_is_kept_and_buys_accuracy(seed):
    problem, _ = random_problem(seed)
    start = problem.cheapest()
    found = problem.most_accurate(start, 2.5)
    assert problem.cost(found) <= problem.cost(start) + 2.5
    assert problem.error(found) <= problem.error(start)
    assert problem.error(problem.most_accurate(start, 100)) == 0


def test_a_run_of_convolutions_leaves_the_region_together():
    """Each alone would pay for two ends."""
    gains, loses = [Row(5, 0), Row(1, 1, True)], [Row(1, 0), Row(2, 1, True)]
    rows = [gains, gains, *[loses] * 5, gains, gains]
    assert Problem(rows, [Link(i, i + 1, 2) for i in range(8)]).cheapest() == [1, 1, 0, 0, 0, 0, 0, 1, 1]
    assert Problem(rows, [Link(i, i + 1, 3) for i in range(8)]).cheapest() == [1] * 9


def test_a_latency_budget_is_not_spent_on_next_to_nothing():
    problem = Problem([[Row(1, 1)], [Row(1, 0.01), Row(2, 0)]])
    assert problem.most_accurate([0, 0], 1) == [0, 0]
