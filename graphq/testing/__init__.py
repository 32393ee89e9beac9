"""Proving rules, passes and models wrong before they ship. Each check raises `AssertionError`."""

from graphq.testing.models import assert_equivalent

__all__ = ["assert_equivalent"]
