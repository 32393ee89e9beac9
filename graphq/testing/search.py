"""Having Hypothesis look for a failure, and shrink it, within a budget."""

import contextlib
import random
from collections.abc import Callable

import hypothesis
from hypothesis import strategies as st

from graphq.testing.examples import Example
from graphq.testing.trial import Failure

_SHRINKING_ATTEMPTS = 200


class _Enough(BaseException):
    """Not an `Exception`, which Hypothesis would take for a failure to shrink."""


def search(
    examples: st.SearchStrategy[Example | None],
    attempt: Callable[[Example], Failure | None],
    most: int,
    satisfied: Callable[[], bool],
) -> Failure | None:
    """The smallest failure found among at most `most` examples. The same call draws the same examples."""
    failures: list[Failure] = []
    shrinking = 0

    def fails(example: Example | None) -> bool:
        nonlocal shrinking
        shrinking += bool(failures)
        if shrinking > _SHRINKING_ATTEMPTS or (not failures and satisfied()):
            raise _Enough
        failure = example and attempt(example)
        failures.extend([failure] if failure else [])
        return failure is not None

    settings = hypothesis.settings(
        max_examples=most,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with contextlib.suppress(_Enough, hypothesis.errors.NoSuchExample):
        hypothesis.find(examples, fails, settings=settings, random=random.Random(0))
    return min(failures, key=lambda failure: failure.size).with_plain_inputs() if failures else None
