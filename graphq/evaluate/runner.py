"""Running a model so that its outputs can be compared with another's."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphq.evaluate.choices import expose_scores
from graphq.evaluate.draws import pin_draws
from graphq.evaluate.float16 import mentions_float16, round_to_float16
from graphq.evaluate.interface import Interface, recorded_interface
from graphq.evaluate.language import TOKENS
from graphq.formats.samples import Step
from graphq.formats.samples.language import Language
from graphq.formats.samples.roles import Role
from graphq.ir import Array, Model
from graphq.runtime import Feed, Session, open_session
from graphq.runtime.decoding import decode


class Runner:
    """Takes and gives floats, pins random draws, rounds float16, and returns the scores behind labels."""

    def __init__(
        self,
        model: Model,
        provider: str | None = None,
        *,
        fused: bool = True,
        interface: Interface | None = None,
        decodes: bool = False,
    ) -> None:
        """If it `decodes`, `run_all` feeds a language model its last tokens one at a time."""
        self._language = Language.of_decoder(model) if decodes else None
        self.interface = interface or recorded_interface(model)
        runnable = _comparable(model, on_cpu=provider is None or provider.lower().startswith("cpu"))
        self.is_altered = runnable is not model
        """Whether the session runs more than the model as it is, and so takes another time."""
        self.session = open_session(runnable, provider=provider, optimize=fused)

    def run(self, feed: Feed) -> dict[str, Array]:
        return self.interface.decode(self.session.run(self.interface.encode(feed)))

    def run_all(self, samples: Iterable[Feed], feedback: Mapping[str, str]) -> Iterator[dict[str, Array]]:
        """A step of a stream gets the states that this model reached on the step before.

        With `feedback`, any other sample is run twice: as it is, and with the states reached so far.
        """
        states, position = dict[str, Array](), -1
        for feed in samples:
            if self._language and self._language.is_prompt(feed):
                yield self._decode(self._language, feed)
                continue
            if isinstance(feed, Step):
                goes_on, position = states and feed.follows and feed.position == position + 1, feed.position
                yield (outputs := self.run({**feed, **states} if goes_on else feed))
                states = {taker: outputs[name] for name, taker in feedback.items()}
                continue
            yield (outputs := self.run(feed))
            if feedback:
                own = {taker: outputs[name] for name, taker in feedback.items()}
                states = states if states and _fit(states, feed) else own
                yield (outputs := self.run({**feed, **states}) if _fit(states, feed) else outputs)
                states = {taker: outputs[name] for name, taker in feedback.items()}

    def _decode(self, language: Language, feed: Feed) -> dict[str, Array]:
        tokens = feed[language.ids.name].astype(np.int64)
        for mask in (feed[x.name] for x in language.having(Role.MASK) if x.name in feed):
            tokens[mask == 0] = -1
        return decode(language, feed, self.run) | {TOKENS: tokens}


def runs_fused_as_reference(model: Model) -> bool:
    """A reference that holds quantizers runs unfused: this CPU's integer kernels might saturate on it."""
    return not any(node.is_op("DequantizeLinear") for node in model.graph.all_nodes())


def open_reference(model: Model, provider: str | None = None) -> Session:
    return open_session(model, provider=provider, optimize=runs_fused_as_reference(model))


def _fit(states: Mapping[str, Array], feed: Feed) -> bool:
    return all(name in feed and feed[name].shape == x.shape for name, x in states.items())


def _comparable(model: Model, *, on_cpu: bool) -> Model:
    if model.format != "onnx":
        return model
    pinned = pin_draws(model)
    rounds = on_cpu and mentions_float16(model)
    if not rounds and not any(node.is_op("ArgMax") for node in model.graph.nodes):
        return pinned
    copy = pinned.copy()
    changes = [expose_scores(copy), rounds and round_to_float16(copy)]
    return copy if any(changes) else pinned
