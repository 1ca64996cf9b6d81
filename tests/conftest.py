import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public scans."""
    if not SHARED_DATA.is_dir():
        _missing("needs the public scans in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def program():
    """`program("dcm2niix")` gives the path of an installed program. A plugin is named by its path."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        path = name if Path(name).is_absolute() and Path(name).is_file() else path
        if path is None:
            _missing(f"needs the program {name}; .ci/run lists the Debian packages")
        return path

    return find


@pytest.fixture(scope="module")
def browser(program):
    """Chromium, driven by Playwright. Open pages with `browsing.opened`."""
    from browsing import chromium

    with chromium(program("chromium")) as running:
        yield running


@pytest.fixture
def fits(request):
    """`fits(page)` asserts that a report fits A4 and narrow windows. Call it last, as it skips without Chromium."""
    from browsing import overflowing

    def check(address):
        assert overflowing(request.getfixturevalue("browser"), address) == {}

    return check
