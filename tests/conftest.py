import pytest
from shop_project import Shop


@pytest.fixture
def shop(tmp_path):
    """A git repository with one commit, in which test_discount fails."""
    return Shop(tmp_path.resolve())
