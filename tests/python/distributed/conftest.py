import pytest

from support.ranks import Ranks


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    ranks = Ranks(3, lambda: tmp_path_factory.mktemp("ranks"))
    yield ranks
    ranks.close()
