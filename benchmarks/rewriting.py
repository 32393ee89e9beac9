"""Load, rewrite and save a large graph, with graphq and with onnxscript: `python -m benchmarks.rewriting`."""

import argparse
import itertools
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import measure

NODES = 20_000
IDLE_RULES = 100
_ABSENT = "Sin Cos Tan Exp Log Sqrt Erf Floor Ceil Sign Softplus Softsign Reciprocal Round Sinh Cosh Atan"

Job = Callable[[Path, Path], None]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    nodes_left: int


def write_blocks(nodes: int, path: Path) -> None:
    """MatMul, Add, Relu, two Q/DQ pairs and two Transposes, over and over. Each block has its own qparams."""
    import numpy as np
    from onnx import numpy_helper

    steps, stored = [], []
    for block in range(nodes // 9):
        arrays = {
            f"w{block}": np.eye(4, dtype=np.float32),
            f"b{block}": np.ones(4, np.float32),
            f"s{block}": np.float32(0.1 + block / nodes),
            f"z{block}": np.uint8(3),
        }
        stored += [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
        weight, bias, *qparams = arrays
        steps += [("MatMul", [weight], {}), ("Add", [bias], {}), ("Relu", [], {})]
        steps += [("QuantizeLinear", qparams, {}), ("DequantizeLinear", qparams, {})] * 2
        steps += [("Transpose", [], {"perm": [1, 0]})] * 2
    _write_chain(steps, stored, path)


def write_unary(nodes: int, path: Path) -> None:
    names = itertools.cycle(["Relu", "Neg", "Neg", "Tanh", "Sigmoid"])
    _write_chain([(name, [], {}) for name in itertools.islice(names, nodes)], [], path)


def _write_chain(steps: list[Any], stored: list[Any], path: Path) -> None:
    import onnx
    from onnx import helper

    nodes = [
        helper.make_node(name, [f"t{i}", *operands], [f"t{i + 1}"], f"n{i}", **attrs)
        for i, (name, operands, attrs) in enumerate([*steps, ("Abs", [], {})])
    ]
    first, last = (helper.make_tensor_value_info(f"t{i}", 1, [4, 4]) for i in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [first], [last], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def _idle_pairs(count: int) -> list[tuple[str, str]]:
    """They start at operators that the graphs hold, so that the root alone does not rule them all out."""
    roots = ("Relu", "Neg", "Tanh", "Sigmoid", "Transpose", "Abs")
    return [(root, inner) for inner in _ABSENT.split() for root in roots][:count]


def graphq_job(idle_rules: int) -> Job:
    from graphq import PassManager, save
    from graphq.rewrite import DQ, EXACT, Q, Rewrite, op, rule, v

    @rule(op.Neg(op.Neg(v.x)), keeps=EXACT)
    def drop_negations(b: Any, x: Any) -> Any:
        return x

    @rule(op.Transpose(op.Transpose(v.x, perm=v.p), perm=v.q), keeps=EXACT)
    def drop_transposes(b: Any, x: Any, p: Any, q: Any) -> Any:
        return x if [p[axis] for axis in q] == sorted(p) else None

    @rule(Q(DQ(v.quantized, v.old), v.new), keeps=EXACT)
    def drop_requantize(b: Any, quantized: Any, old: Any, new: Any) -> Any:
        return quantized if old == new and old.round_trips else None

    idle = [
        rule(getattr(op, root)(getattr(op, inner)(v.x)), keeps=EXACT)(lambda b, x: x)
        for root, inner in _idle_pairs(idle_rules)
    ]
    manager = PassManager([Rewrite(*idle, drop_negations, drop_transposes, drop_requantize)])
    return lambda source, target: save(manager.run(source), target)


def onnxscript_job(idle_rules: int) -> Job:
    import onnx_ir
    from onnxscript.rewriter.pattern import RewriteRule, RewriteRuleSet

    def keep(op: Any, x: Any, **_: Any) -> Any:
        return x

    def inverse(context: Any, p: Any, q: Any, **_: Any) -> bool:
        return [p.as_ints()[axis] for axis in q.as_ints()] == sorted(p.as_ints())

    def pair(root: str, inner: str) -> Any:
        return RewriteRule(lambda op, x: getattr(op, root)(getattr(op, inner)(x)), keep)

    rules = RewriteRuleSet(
        [
            *itertools.starmap(pair, _idle_pairs(idle_rules)),
            pair("Neg", "Neg"),
            RewriteRule(lambda op, x, p, q: op.Transpose(op.Transpose(x, perm=p), perm=q), keep, inverse),
            RewriteRule(lambda op, x, s, z: op.QuantizeLinear(op.DequantizeLinear(x, s, z), s, z), keep),
        ]
    )

    def job(source: Path, target: Path) -> None:
        model = onnx_ir.load(source)
        rules.apply_to_model(model)
        onnx_ir.save(model, target)

    return job


JOBS = {"graphq": graphq_job, "onnxscript": onnxscript_job}
GRAPHS = {"blocks": write_blocks, "unary": write_unary}


def run_job(tool: str, idle_rules: int, source: Path) -> Run:
    """CPU time and growth of the peak memory, without the imports."""
    import onnx

    job, target = JOBS[tool](idle_rules), source.with_suffix(".out.onnx")
    peak, started = _peak_megabytes(), time.process_time()
    job(source, target)
    seconds, megabytes = time.process_time() - started, _peak_megabytes() - peak
    return Run(seconds, megabytes, len(onnx.load(target).graph.node))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _in_child(*arguments: object) -> str:
    return measure(sys.executable, "-m", "benchmarks.rewriting", *arguments).output


def _best(tool: str, idle_rules: int, source: Path, repeats: int) -> Run:
    return min(Run(*json.loads(_in_child("--run", tool, idle_rules, source))) for _ in range(repeats))


def compare(folder: Path, repeats: int) -> None:
    print("| Graph | Rules | graphq, s | onnxscript, s | Times as fast | Nodes left |\n" + "|---" * 6 + "|")
    growth = []
    for name in GRAPHS:
        small, large = folder / "small.onnx", folder / "large.onnx"
        _in_child("--write", name, NODES, small)
        _in_child("--write", name, 10 * NODES, large)
        ours = {idle: _best("graphq", idle, small, repeats) for idle in (0, IDLE_RULES)}
        for idle, run in ours.items():
            peer = _best("onnxscript", idle, small, 1 if idle else repeats)
            assert run.nodes_left == peer.nodes_left, "the tools did different work"
            times = f"{run.seconds:.2f} | {peer.seconds:.2f} | {peer.seconds / run.seconds:.1f}"
            print(f"| {name} | {3 + idle} | {times} | {run.nodes_left} |", flush=True)
        growth.append((name, ours[0], _best("graphq", 0, large, repeats)))
    print(
        f"\n| Graph of {10 * NODES:,} nodes | Time, s | Growth | Memory, MB | Growth |\n" + "|---" * 5 + "|"
    )
    for name, before, after in growth:
        seconds = f"{after.seconds:.2f} | {after.seconds / before.seconds:.1f}"
        print(f"| {name} | {seconds} | {after.megabytes:.0f} | {after.megabytes / before.megabytes:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="take the best of this many runs")
    parser.add_argument("--write", nargs=3, metavar=("GRAPH", "NODES", "PATH"), help="only write a graph")
    parser.add_argument("--run", nargs=3, metavar=("TOOL", "IDLE_RULES", "PATH"), help="only run one tool")
    arguments = parser.parse_args()
    if arguments.write:
        name, nodes, path = arguments.write
        GRAPHS[name](int(nodes), Path(path))
    elif arguments.run:
        tool, idle_rules, path = arguments.run
        print(json.dumps(run_job(tool, int(idle_rules), Path(path))))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), arguments.repeats)


if __name__ == "__main__":
    main()
