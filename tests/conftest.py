import signal

import pytest
from shop_project import Shop

# A shell starts its background jobs with these ignored, and the product would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture
def shop(tmp_path):
    """A git repository with one commit, in which test_discount fails."""
    return Shop(tmp_path.resolve())
