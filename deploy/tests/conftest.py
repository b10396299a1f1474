import itertools

import pytest
from node import Release

pytest.register_assert_rewrite("writers")

NUMBERS = itertools.count()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test that fails shows its pods' logs."""
    report = yield
    for release in (item.funcargs or {}).values() if report.failed else []:
        if isinstance(release, Release):
            report.sections.append(("pods", release.kubectl("get", "pods") + release.logs()))
    return report


@pytest.fixture
def release():
    """With nothing installed yet."""
    release = Release(f"test-{next(NUMBERS)}")
    yield release
    release.remove()
