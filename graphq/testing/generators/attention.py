"""Attention and rotary embeddings. ONNX Runtime can abort on operands that do not fit, so each is checked."""

from graphq.testing.site import Site, generator


def _operand(site: Site, index: int, *shape: int) -> None:
    site.require(site.operand(index, shape).shape == shape)


@generator("Attention")
def attention(site: Site) -> None:
    merged = site.fixed("q_num_heads") is not None
    q = site.operand(0, site.shape(3, 3) if merged else site.shape(4, 4))
    site.require(q.rank == 4 - merged)
    if merged:
        heads, groups = site.fixed("q_num_heads"), site.fixed("kv_num_heads")
        site.require(groups and heads % groups == 0 and q.shape[2] % heads == 0)
        batch, length, width = q.shape[0], q.shape[1], q.shape[2] // heads
    else:
        batch, heads, length, width = q.shape
        groups = site.choose([count for count in range(heads, 0, -1) if heads % count == 0])
    total, widths = site.size(), (width, site.size())
    for index, columns in enumerate(widths, 1):
        _operand(
            site, index, *((batch, total, groups * columns) if merged else (batch, groups, total, columns))
        )
    if site.has(4):
        total += (past := site.size())
        for index, columns in enumerate(widths, 4):
            _operand(site, index, batch, groups, past, columns)
        site.results = max(site.results, 3)
    if site.has(3):
        _operand(site, 3, *site.choose([(), (heads,), (batch, 1), (batch, heads)]), length, total)
    site.require(not site.missing() and (site.results == 1 or 4 in site.operands))
    site.attribute("scale", (None, 1.0, 0.25))
    site.attribute("softcap", (None, None, 2.0))
    site.attribute("is_causal", (None, None, 1))


@generator("RotaryEmbedding")
def rotary_embedding(site: Site) -> None:
    *leading, width = site.shape(4, 4)
    x = site.operand(0, (*leading, width + width % 2))
    site.require(x.rank == 4 and x.shape[3] % 2 == 0)
    batch, _, length, width = x.shape
    rotated = site.attribute("rotary_embedding_dim", (None, None, 2)) or width
    site.require(rotated % 2 == 0 and rotated <= width)
    looked_up = site.has(3)
    for index in (1, 2):
        _operand(site, index, *((length + 1,) if looked_up else (batch, length)), rotated // 2)
    if looked_up:
        positions = site.parameter(3, [site.shuffled(range(length + 1))[:length] for _ in range(batch)])
        site.require(positions.shape == (batch, length) and 0 <= positions.min() <= positions.max() <= length)
    site.attribute("interleaved", (None, 1))
