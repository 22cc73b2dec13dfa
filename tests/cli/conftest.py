from contextlib import closing

import pytest

from jobtracker.queries.view import StoreView
from tests.slurm.listed import Past


@pytest.fixture
def past(lab):
    with closing(Past(lab.home)) as past:
        yield past


@pytest.fixture
def view(lab):
    with closing(StoreView(lab.home)) as view:
        yield view
