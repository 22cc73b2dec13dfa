import pytest

from tests.support.lab import eventually


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=pytest.mark.needs("cluster"))])
def site(request):
    """A lab for each backend. Its jobs see the folder `shared`."""
    if request.param == "local":
        lab = request.getfixturevalue("lab")
        lab.shared = lab.folder
        lab.assert_clean = lambda: eventually(lambda: not list(lab.home.attempts.iterdir()))
    else:
        lab = request.getfixturevalue("cluster")
        lab.shared = lab.share()
    lab.backend = request.param
    return lab
