"""Bases of `op` and `Builder`. They are empty, and stubs.pyi lists the operators on them for editors."""


class StandardPatterns:
    pass


class StandardBuilder:
    pass
