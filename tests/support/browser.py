"""For tests of the web page. The fixtures `page` and `new_page` are in `tests/web/conftest.py`."""

from playwright.sync_api import expect

from tests.support.lab import PATIENCE

MARKUP = "<script>document.title='owned'</script><img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE * 1000)


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def serve(lab, *options, env=None):
    """Start `jobtracker web`. Returns its URL."""
    return lab.start("web", "--listen", "127.0.0.1:0", *options, env=env).stdout.readline().decode().strip()


def visit(page, lab, path, *options, env=None):
    """Open a path of a new `jobtracker web`, as the store's owner. Returns the server's URL."""
    token = lab.run("token", "create").out
    url = serve(lab, *options, env=env)
    sign_in(page, url + path, token)
    return url
