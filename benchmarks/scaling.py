"""Optimize graphs of many shapes, and of ten times the size: `python -m benchmarks.scaling`."""

import argparse
import gc
import time
from collections.abc import Callable
from typing import NamedTuple

import onnx.parser

import graphq
from graphq.formats import to_bytes


class Shape(NamedTuple):
    """In ONNX's text form. `step` is repeated: {i} is its number, and {j} the next. The input is t0."""

    step: str
    last: str = "y = Abs(t{n})"
    returns_steps: bool = False


_BRANCHES = """t{j} = If(c) <
    then_branch = a () => (float[N,?] p{i}) {{ q{i} = Identity(t{i})  p{i} = Sin(q{i}) }},
    else_branch = b () => (float[N,?] r{i}) {{ r{i} = Add(t{i}, t0) }}>"""

SHAPES = {
    "a chain": Shape("a{i} = Neg(t{i})  b{i} = Neg(a{i})  t{j} = Sin(b{i})"),
    "out = Concat(out, step)": Shape("s{j} = Sin(s{i})  t{j} = Concat<axis=1>(t{i}, s{j})"),
    "a chain that folds into one node": Shape("t{j} = Mul(t{i}, two)"),
    "residual blocks": Shape("a{i} = Identity(t{i})  b{i} = Relu(a{i})  t{j} = Add(a{i}, b{i})"),
    "one value read by all": Shape("a{i} = Identity(t0)  b{i} = Sin(a{i})  t{j} = Max(t{i}, b{i})"),
    "one node that reads all": Shape("s{j} = Sin(s{i})  t{j} = Identity(s{j})", "y = Concat<axis=1>({all})"),
    "an output for each step": Shape("s{j} = Sin(s{i})  t{j} = Identity(s{j})", returns_steps=True),
    "computed shapes": Shape("a{i} = Shape(t{i})  b{i} = Sin(t{i})  t{j} = Reshape(b{i}, a{i})"),
    "branches": Shape(_BRANCHES),
}


def build(shape: Shape, steps: int) -> bytes:
    names = [f"t{i + 1}" for i in range(steps)]
    body = "\n".join(shape.step.format(i=i, j=i + 1) for i in range(steps))
    outputs = ", ".join(f"float[N,?] {name}" for name in ["y", *(names if shape.returns_steps else ())])
    text = f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[N,4] t0, float[N,4] s0, bool c) => ({outputs}) <float two = {{1.0001}}> {{
            {body}  {shape.last.format(n=steps, all=", ".join(names))}
        }}"""
    content: bytes = onnx.parser.parse_model(text).SerializeToString()
    return content


def seconds(job: Callable[[], object]) -> float:
    gc.collect()
    started = time.process_time()
    job()
    return time.process_time() - started


def optimizing_time(shape: Shape, steps: int) -> float:
    content = build(shape, steps)
    return seconds(lambda: to_bytes(graphq.optimize(content)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="the size of the smaller graphs")
    steps = parser.parse_args().steps
    print(f"| Graph | {steps:,} steps, s | {10 * steps:,} steps, s | Growth |\n|---|--:|--:|--:|")
    for name, shape in SHAPES.items():
        optimizing_time(shape, 2)  # imports and caches
        small, large = optimizing_time(shape, steps), optimizing_time(shape, 10 * steps)
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
