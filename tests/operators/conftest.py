import pytest

from graphq.dialects import has_trait
from graphq.dialects.declared import DECLARED


@pytest.fixture(autouse=True)
def forgetting_declarations():
    before = dict(DECLARED)
    yield
    DECLARED.clear()
    DECLARED.update(before)
    has_trait.cache_clear()
