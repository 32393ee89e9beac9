"""Having Hypothesis look for a failure, and shrink it, within a budget."""

import contextlib
import random
from collections.abc import Callable

import hypothesis
from hypothesis import strategies as st

from graphq.testing.examples import Example
from graphq.testing.trial import Failure

_BATCH = 10
"""In a longer run Hypothesis mostly varies examples that it has seen, and so meets fewer kinds of model."""

_SHRINKING_ATTEMPTS = 150


class _Enough(BaseException):
    """Not an `Exception`, which Hypothesis would take for a failure to shrink."""


def search(
    examples: st.SearchStrategy[Example | None],
    attempt: Callable[[Example], Failure | None],
    most: int,
    satisfied: Callable[[], bool],
) -> Failure | None:
    """The smallest failure found among at most `most` examples. The same call draws the same examples."""
    outcomes: dict[tuple[bytes, int], Failure | None] = {}
    failures: list[Failure] = []
    shrinking = 0

    def fails(example: Example | None) -> bool:
        nonlocal shrinking
        shrinking += bool(failures)
        if shrinking > _SHRINKING_ATTEMPTS or (not failures and satisfied()):
            raise _Enough
        if example is None:
            return False
        key = example.proto.SerializeToString(deterministic=True), example.seed
        if key not in outcomes:
            outcomes[key] = attempt(example)
            failures.extend(filter(None, [outcomes[key]]))
        return outcomes[key] is not None

    settings = hypothesis.settings(
        max_examples=_BATCH,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with contextlib.suppress(_Enough):
        for batch in range(0, most, _BATCH):
            with contextlib.suppress(hypothesis.errors.NoSuchExample):
                hypothesis.find(examples, fails, settings=settings, random=random.Random(batch))
                break
    return min(failures, key=lambda failure: failure.size).with_plain_inputs() if failures else None
