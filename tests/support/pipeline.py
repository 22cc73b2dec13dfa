import os
from contextlib import closing

import pytest

from tests.support.receivers import RABBITMQ, Broker, Portal


@pytest.fixture
def portal():
    with closing(Portal()) as portal:
        yield portal


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    if not os.path.exists(RABBITMQ):
        pytest.skip("Debian's rabbitmq-server is not installed")
    with closing(Broker(tmp_path_factory.mktemp("broker"))) as broker:
        yield broker
