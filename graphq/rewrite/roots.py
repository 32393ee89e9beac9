"""Matching the further patterns of a rule that replaces several nodes at once."""

from collections.abc import Iterator, Sequence

from graphq.ir import Value
from graphq.rewrite.matcher import Match, Matcher
from graphq.rewrite.patterns import Call, Pattern, Quantizer


def further_roots(
    patterns: Sequence[Pattern], match: Match, results: list[Value], matcher: Matcher
) -> Iterator[tuple[Match, list[Value]]]:
    """Each way to complete a match, in which `results` have matched the first patterns."""
    if len(results) == len(patterns):
        if _independent(patterns, match, results):
            yield match, results
        else:
            matcher.fail(match, "one of {} feeds another, so they cannot be replaced together", results)
        return
    pattern = patterns[len(results)]
    matcher.fail(match, "nothing near it matches {}", pattern)
    for result in _near(match, pattern):
        if result not in results:
            for found in matcher.value(pattern, result, match):
                yield from further_roots(patterns, found, [*results, result], matcher)


def _near(match: Match, pattern: Pattern) -> list[Value]:
    """The values that `pattern` could match, given that it shares a capture with what has matched."""
    graph = match.nodes[0].graph
    frontier = _captured(match, pattern)
    near = dict.fromkeys(value for value in frontier if value.graph is graph)
    for _ in range(_depth(pattern)):
        frontier = [result for value in frontier for node in graph.readers(value) for result in node.outputs]
        near |= dict.fromkeys(frontier)
    return list(near)


def _independent(patterns: Sequence[Pattern], match: Match, results: list[Value]) -> bool:
    """Replacing the roots together would close a cycle if one fed a value that the rule may build on.

    No root can lie above a value that is common to all the patterns, so the search stops at those.
    """
    roots = {result.producer for result in results}
    captured = [set(_captured(match, pattern)) for pattern in patterns]
    seen = {value.producer for value in set.intersection(*captured)}
    read = {value.producer for node in match.nodes for value in node.dependencies} - set(match.nodes)
    pending = [*read, *({value.producer for value in set.union(*captured)} - roots)]
    while pending:
        node = pending.pop()
        if node in roots:
            return False
        if node is not None and node not in seen:
            seen.add(node)
            pending += (*(value.producer for value in node.dependencies), *node.controls)
    return True


def _captured(match: Match, pattern: Pattern) -> list[Value]:
    bound = (match.bindings.get(name) for name in pattern.captures)
    items = (item for each in bound for item in (each if isinstance(each, list) else [each]))
    return [item for item in items if isinstance(item, Value)]


def _depth(pattern: Pattern) -> int:
    return isinstance(pattern, Call | Quantizer) + max(map(_depth, pattern.parts), default=0)
