import pytest

from tests.oracle import hadoop


@pytest.fixture(scope="session")
def oracle(needs):
    needs(hadoop.available(), "Java 17 and Maven")
    hadoop.built()
    return hadoop
