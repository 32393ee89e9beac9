"""Running a language model one token at a time, on its own cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphq.formats.samples import Samples
from graphq.formats.samples.arrays import AnyArray, Spool
from graphq.formats.samples.language import Language
from graphq.formats.samples.roles import Role
from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime.base import Feed
from graphq.runtime.session import open_session

DECODED_TOKENS = 8
"""At the end of a sample. The tokens before them are its prompt."""

ANSWER_SHARE = 0.25
"""The length of an answer, as a share of the prompt's, when both phases are weighed. It then takes longer."""

Run: TypeAlias = Callable[[Feed], dict[str, Array]]


def decoding_runs(
    language: Language, whole: Feed, first: Run, later: Run | None = None, steps: int = DECODED_TOKENS
) -> Iterator[tuple[Feed, dict[str, Array]]]:
    """The feed and the outputs of the prompt, and then of each step."""
    length = whole[language.ids.name].shape[1]
    start, cache = 0, dict[str, Array]()
    for stop in range(max(length - steps, 1), length + 1):
        feed = language.part(whole, start, stop, cache)
        outputs = (later or first)(feed) if start else first(feed)
        yield feed, outputs
        start, cache = stop, language.next_cache(cache, outputs)


def decode(language: Language, whole: Feed, run: Run) -> dict[str, Array]:
    """What one run on the whole sequence should give, from a prompt and steps. The cache is left out."""
    caches = set(language.presents.values())
    runs = [
        {name: x for name, x in outputs.items() if name not in caches}
        for _, outputs in decoding_runs(language, whole, run)
    ]

    def joined(parts: list[Array]) -> Array:
        follows_tokens = all(
            getattr(x, "ndim", 0) == 3 and x.shape[::2] == parts[0].shape[::2] for x in parts
        )
        return np.concatenate(parts, 1) if follows_tokens else parts[-1]

    return {name: joined([outputs[name] for outputs in runs]) for name in runs[0]}


def with_steps(model: Model, samples: Sequence[Feed]) -> Sequence[Feed]:
    """The samples for calibration, with decoding steps added if a branch of the model runs only in those."""
    language = Language.of_decoder(model)
    if language is None or not language.having(Role.SWITCH):
        return samples
    run, kept = open_session(model).run, SpooledFeeds(language)
    for whole in progress(samples, "Decoding with the float model"):
        kept.add(
            [x for x, _ in decoding_runs(language, whole, run)] if language.is_prompt(whole) else [whole]
        )
    return kept.samples


class SpooledFeeds:
    """Feeds that wait in a temporary file."""

    def __init__(self, language: Language) -> None:
        self._inputs, self._spool = {x.name: x for x in language.inputs}, Spool()
        self._feeds: list[Mapping[str, AnyArray]] = []

    def add(self, feeds: Sequence[Feed]) -> None:
        """An array that several of them share is stored once."""
        arrays = {id(x): x for feed in feeds for x in feed.values()}
        kept = {key: self._spool.keep(x) for key, x in arrays.items()}
        self._feeds += ({name: kept[id(x)] for name, x in feed.items()} for feed in feeds)

    @property
    def samples(self) -> Samples:
        return Samples([{self._inputs[name]: [x] for name, x in feed.items()} for feed in self._feeds])
