"""The HTTP server in the test's own process, with no reconciler. It starts far sooner than a daemon."""

from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from jobtracker.config.files import read_config
from jobtracker.config.model import check_config
from jobtracker.reconcile.metrics import Metrics
from jobtracker.web.server import serve_socket, serve_tcp
from jobtracker.web.state import Listener, ServerState


def _server_state(lab):
    file = read_config(str(lab.config))
    return closing(ServerState(lab.home, file, check_config(file), Metrics(lab.home)))


@contextmanager
def on_socket(lab):
    """Yields the socket's path, which a test's own folder may be too long for."""
    with TemporaryDirectory(dir="/tmp") as folder, _server_state(lab) as server_state:
        path = Path(folder, "api.sock")
        with serve_socket(server_state, path, Listener.SHARED_SOCKET):
            yield str(path)


@contextmanager
def on_port(lab):
    """Yields the URL."""
    with (
        _server_state(lab) as server_state,
        serve_tcp(server_state, "127.0.0.1:0", server_state.settings[1].server, Listener.TCP) as url,
    ):
        yield url
