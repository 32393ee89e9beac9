import pytest

from graphq.pipeline import registered, registry


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is forgotten afterwards."""
    monkeypatch.setattr(registry, "_registrations", registered())
    monkeypatch.setattr(registry, "_broken_plugins", {})
