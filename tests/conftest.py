import signal

import pytest
from shop_project import Shop

# A shell starts its background jobs with these ignored, and the product would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
# So does nohup with this one. A handler shields the suite as well, and is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.fixture
def shop(tmp_path):
    """A git repository with one commit, in which test_discount fails."""
    return Shop(tmp_path.resolve())


@pytest.fixture
def quick_runs(monkeypatch):
    """No suite is small enough to be simply run, however long a turn takes on a busy machine."""
    monkeypatch.setattr("pytest_until.judge.trial.SMALL_SUITE_S", 0)
    monkeypatch.setattr("pytest_until.judge.quick.WHOLE_RUNS_SHARE", 0)
