"""Random chains of layout operators whose shapes are computed at run time, as exporters write them."""

import random

import numpy as np
import pytest

from graphq import PassManager, load
from graphq.passes.simplify import optimize
from graphq.passes.speed import HoistSlices
from graphq.runtime import CannotRun, open_session
from tests.passes.texts import feeds, parse

SIZES = [{"N": 2, "S": 5}, {"N": 1, "S": 1}, {"N": 3, "S": 2}, {"N": 0, "S": 3}, {"N": 2, "S": 0}]


class Chain:
    def __init__(self, seed):
        self.random, self.lines, self.rank = random.Random(seed), [], 3
        self.value, self.has_minus_one = "x", False
        steps = [
            self.reshape,
            self.reshape,
            self.transpose,
            self.unsqueeze,
            self.slice,
            self.expand,
            self.join,
        ]
        for step in self.random.choices(steps, k=self.random.randint(2, 4)):
            self.value = step()
        self.lines.append(f"y = Identity({self.value})")

    def node(self, text):
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def numbers(self, *values):
        return self.node(f"Constant<value_ints={list(values)}>()")

    def size(self, axis):
        return self.node(f"Gather({self.node(f'Shape({self.value})')}, {self.numbers(axis)})")

    def vector(self, parts):
        return self.node(f"Concat<axis=0>({', '.join(parts)})")

    def reshape(self):
        parts = [self.size(axis) for axis in range(self.rank)]
        if len(parts) > 1 and self.random.random() < 0.5:
            first = self.random.randrange(len(parts) - 1)
            parts[first : first + 2] = [self.node(f"Mul({parts[first]}, {parts[first + 1]})")]
        if self.random.random() < 0.3:
            self.random.shuffle(parts)
        if self.random.random() < 0.4:
            parts[self.random.randrange(len(parts))] = self.numbers(-1)
            self.has_minus_one = True
        self.rank = len(parts)
        return self.node(
            f"Reshape<allowzero={self.random.randint(0, 1)}>({self.value}, {self.vector(parts)})"
        )

    def transpose(self):
        return self.node(f"Transpose<perm={self.random.sample(range(self.rank), self.rank)}>({self.value})")

    def unsqueeze(self):
        self.rank += 1
        return self.node(
            f"Unsqueeze({self.value}, {self.numbers(self.random.randrange(-self.rank, self.rank))})"
        )

    def slice(self):
        start, axis = self.random.choice([0, 0, 1, -1]), self.random.randrange(self.rank)
        ends = [
            self.size(self.random.randrange(self.rank)),
            self.numbers(self.random.choice([1, 4, -1, 2**40])),
        ]
        operands = (
            self.node(f"Abs({self.value})"),
            self.numbers(start),
            self.random.choice(ends),
            self.numbers(axis),
        )
        return self.node(f"Slice({', '.join(operands)})")

    def expand(self):
        target = self.vector([self.size(self.random.randrange(self.rank)), *[self.numbers(1)] * self.rank])
        self.rank += 1
        return self.node(f"Sub({self.node(f'Expand({self.value}, {target})')}, {self.value})")

    def join(self):
        return self.node(f"Concat<axis={self.random.randrange(self.rank)}>({self.value}, {self.value})")


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=str)
def test_every_size_that_ran_before_gives_the_same_result(seeds):
    for seed in seeds:
        chain = Chain(seed)
        proto = parse(f"(float[N,S,4] x) => (float[] y) {{ {' '.join(chain.lines)} }}")
        model = PassManager([optimize(), HoistSlices()]).run(proto)
        before, after = (open_session(each, optimize=False, threads=1) for each in (load(proto), model))
        for feed in feeds(proto, SIZES):
            try:
                expected = before.run(feed)["y"]
            except CannotRun:  # a size of zero was taken for "copy"
                continue
            if chain.has_minus_one and not expected.size:  # ONNX does not define a -1 beside a zero
                continue
            np.testing.assert_array_equal(
                after.run(feed)["y"], expected, f"seed {seed}\n{model}", strict=True
            )
