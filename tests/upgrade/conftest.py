from contextlib import closing

import pytest

from tests.support.release import Release


@pytest.fixture
def release(tmp_path):
    with closing(Release(tmp_path, "cpu=8,memory=8Gi")) as made:
        yield made
