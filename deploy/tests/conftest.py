import itertools

import pytest
from node import Release

NUMBERS = itertools.count()


@pytest.fixture
def release():
    """With nothing installed yet. A test that fails shows its pods' logs."""
    release = Release(f"test-{next(NUMBERS)}")
    yield release
    print(release.kubectl("get", "pods"), release.logs())
    release.remove()
