import pytest


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow").compat.v1
