"""Whatever a model's names hold, they reach the terminal as text."""

import io
import re
from typing import Any, TextIO

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and the newline, and the marks that reverse the direction of a line."""


def escaped(text: str) -> str:
    """With each control character spelled out, as in \\x1b."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class PlainStream:
    """A text stream that escapes what is written to it. Styled text goes straight to `styled`."""

    encoding = "utf-8"  # click would go round a stream that says ASCII

    def __init__(self, styled: TextIO) -> None:
        self.styled = styled

    def write(self, text: str) -> int:
        self.styled.write(escaped(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.styled, name)


def plain(stream: TextIO) -> Any:
    """The stream without control characters, and with escapes for what its encoding lacks."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream and PlainStream(stream)
