"""One model before and after a rule, and the proof that their outputs agree."""

import itertools
from collections.abc import Hashable, Iterator
from fractions import Fraction
from functools import partial
from typing import TypeAlias

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.qdq import DEQUANTIZE, qparams_of
from graphq.formats import load
from graphq.ir import Array, LazyTensor, Model, Node, Op, Tensor, Value
from graphq.numerics import EXACT
from graphq.pipeline import Observer, PassManager, RuleInfo
from graphq.rewrite import Rewrite, Rule
from graphq.runtime import Feed
from graphq.runtime.steps import steps_at
from graphq.testing.examples import Example
from graphq.testing.proving import exact, reals
from graphq.testing.proving.claims import Assignment, Claim, OutOfScope, Undecided
from graphq.testing.proving.premises import assuming
from graphq.testing.proving.semantics import NeedsValues
from graphq.testing.proving.symbolic import MAX_TERMS, TOO_LARGE, Interpreter
from graphq.testing.proving.terms import constants, has_arithmetic, is_integer, subterms, variables

Counterexample: TypeAlias = tuple[Model, Feed]


class _Rewrites(Observer):
    """Notes which values are replaced. Under `steps(n)` it allows one rewrite, since steps add up."""

    def __init__(self) -> None:
        self.replaced: set[str] = set()

    def allow_rewrite(self, rule: RuleInfo, node: Node) -> bool:
        if self.replaced and rule.keeps.steps:
            return False
        self.replaced.update(value.name for value in node.outputs)
        return True


class Instance:
    """A constant that the rule never reads is free: with other contents, the rewrite is the same."""

    def __init__(self, rule: Rule, example: Example) -> None:
        self._rule, self._example, self._model = rule, example, load(example.proto)
        graph = self._model.graph
        self.opset = self._model.opsets.get("", 0)
        defaults = {value.name: value.default.numpy() for value in graph.inputs if value.default}
        self.inputs = {name: np.asarray(x) for name, x in {**defaults, **example.feed}.items()}
        self.constants = {x.name: x.const for x in graph.constants if x.const is not None}
        self.fixed: set[str] = set()
        """The inputs and constants that keep their values, since the rule or a shape needs them."""
        self.opaque: list[str] = []
        self.varies = False
        """Whether a replaced value depends on anything that is free. If not, there is only a test."""
        self._names: dict[Tensor, str] = {}
        for value in graph.constants:
            tensor = self.constants[value.name]
            value.const = LazyTensor(tensor.dtype, tensor.shape, partial(self._read, value.name))
            value.forget_type()
            self._names[value.const] = value.name
        self._rewrites = _Rewrites()
        self._rewritten = PassManager([Rewrite(rule)], [self._rewrites]).run(self._model)
        for value in self._rewritten.graph.all_values():
            if value.const is not None and value.const not in self._names:
                value.numpy()  # a lazy constant reads those that it is made of only now
        for node in (*graph.nodes, *self._rewritten.graph.nodes) if rule.keeps.steps else ():
            if node.op == DEQUANTIZE:
                qparams_of(node)  # the size of a step must be a number

    @property
    def free_constants(self) -> set[str]:
        return self.constants.keys() - self.fixed

    def _read(self, name: str) -> Array:
        self.fixed.add(name)
        return self.constants[name].numpy()

    def counterexamples(self, proved: set[Hashable]) -> Iterator[Counterexample]:
        """Yields nothing only if the outputs agree for all inputs. `proved` remembers claims by pattern."""
        for bare, allowed in self._claims():
            dtypes = {term.dtype for term in subterms(bare)}
            if lacking := sorted(str(dtype) for dtype in dtypes if not has_arithmetic(dtype)):
                raise Undecided(f"proofs do not compute in {', '.join(lacking)}")
            bit_exact = self._rule.keeps == EXACT or (not allowed and all(x.kind != "f" for x in dtypes))
            claim = assuming(bare, self._rule.assumes, self.inputs, bit_exact=bit_exact)
            if (pattern := (claim.pattern(), allowed)) in proved:
                continue
            found = exact.counterexamples(claim) if bit_exact else reals.counterexamples(claim, allowed)
            if (first := next(found, None)) is not None:
                yield from map(self._with_values, itertools.chain([first], found))
                return
            proved.add(pattern)

    def _claims(self) -> list[tuple[Claim, Fraction | None]]:
        """One for each element whose formula changes, with the distance that it may move."""
        originals, results = self._outputs()
        if self._position_arithmetic(self._model) != self._position_arithmetic(self._rewritten):
            raise Undecided("it changes how a position or a size is computed from an input, which proofs fix")
        claims = []
        for port, expected, actual in zip(self._model.graph.ports, originals, results, strict=True):
            if expected.shape != actual.shape:
                raise Undecided("the table of operators gives the two sides different shapes")
            steps = self._steps(port.name, expected) * self._rule.keeps.steps
            elements = zip(expected.flat, actual.flat, steps.flat, strict=True)
            claims += [(Claim(a, b), Fraction(x) if x else None) for a, b, x in elements if a is not b]
        if len(subterms(claim.expected for claim, _ in claims)) > MAX_TERMS:
            raise OutOfScope(TOO_LARGE)
        return claims

    def _position_arithmetic(self, model: Model) -> set[Op]:
        """The elementwise operators that read an input whose values are fixed."""
        readers = (node for x in model.graph.inputs if x.name in self.fixed for node in x.users)
        return {node.op for node in readers if has_trait(node.op, Trait.ELEMENTWISE)}

    def _steps(self, name: str, output: Array) -> Array:
        """The size of a quantization step at each element of an output, or 0 where there is none."""
        steps = [np.zeros(output.shape)]
        if self._rule.keeps.steps and output.size:
            dtype = output.flat[0].dtype
            steps.append(np.array(is_integer(dtype) and dtype.itemsize <= 2))
            for model in (self._model, self._rewritten) if dtype.kind == "f" else ():
                steps += steps_at(model, name, output.shape, self._example.feed)
        return np.asarray(np.nan_to_num(np.max(np.broadcast_arrays(*steps), axis=0), posinf=0))

    def _outputs(self) -> list[list[Array]]:
        while True:
            interpreter = Interpreter(self._stored, bit_exact=self._rule.keeps == EXACT)
            fixed = len(self.fixed)
            try:
                outputs = [
                    interpreter.run(model.graph, list(map(self._fed, model.graph.inputs)))
                    for model in (self._model, self._rewritten)
                ]
            except NeedsValues as needed:
                self.fixed |= needed.names
            if len(self.fixed) == fixed:  # an operator's body may read a constant, too
                names, computed = self._rewrites.replaced, interpreter.computed
                replaced = (computed.get(x, ()) for name, x in self._model.values().items() if name in names)
                terms = subterms(term for array in replaced for term in np.ravel(array))
                self.varies = any(term.op == "variable" for term in terms)
                self.opaque = list(interpreter.opaque)
                return outputs

    def _stored(self, tensor: Tensor) -> Array:
        if self._names.get(tensor, "") in self.free_constants:
            return variables(self._names[tensor], tensor.dtype, tensor.shape)
        return constants(tensor.numpy())

    def _fed(self, value: Value) -> Array:
        array = self.inputs[value.name]
        return (
            constants(array) if value.name in self.fixed else variables(value.name, array.dtype, array.shape)
        )

    def _with_values(self, assignment: Assignment) -> Counterexample:
        model = load(self._example.proto)
        stored = {x.name: x for x in model.graph.all_values() if x.name in self.free_constants}
        arrays = {name: x.copy() for name, x in self.inputs.items()}
        arrays |= {name: x.numpy().copy() for name, x in stored.items()}
        for variable, number in assignment.items():
            name, index = variable.payload
            with np.errstate(over="ignore"):
                arrays[name].flat[index] = number
        for name, value in stored.items():
            value.const = Tensor(arrays.pop(name))
        return model, arrays
