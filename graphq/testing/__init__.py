"""Proving rules, passes and models wrong before they ship. Each check raises `AssertionError`."""

from graphq.errors import needing_extra

with needing_extra("testing"):
    from graphq.testing.graphs import random_models
    from graphq.testing.models import assert_equivalent
    from graphq.testing.passes import check_pass
    from graphq.testing.proving import Proof, prove_rule
    from graphq.testing.rules import check_rule
    from graphq.testing.site import Site, generator

__all__ = [
    "Proof",
    "Site",
    "assert_equivalent",
    "check_pass",
    "check_rule",
    "generator",
    "prove_rule",
    "random_models",
]
