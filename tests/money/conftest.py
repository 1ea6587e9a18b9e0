import pytest

from tests.support.invariants import check_store


@pytest.fixture(autouse=True)
def sound_store(daemons, store):
    yield
    check_store(store)
