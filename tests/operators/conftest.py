import pytest

from graphq.dialects import has_trait
from graphq.dialects.declared import DECLARED
from graphq.dialects.traits import TRAITS


@pytest.fixture(autouse=True)
def forgetting_declarations():
    before = [(table, dict(table)) for table in (DECLARED, TRAITS)]
    yield
    for table, contents in before:
        table.clear()
        table.update(contents)
    has_trait.cache_clear()
