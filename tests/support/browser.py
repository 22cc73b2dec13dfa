"""For tests of the web page. The fixtures `page` and `new_page` are in `tests/web/conftest.py`."""

from playwright.sync_api import expect

from tests.support.lab import PATIENCE

MARKUP = "<script>document.title='owned'</script><img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE * 1000)


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def serve(lab, *options, env=None):
    """Start `jobtracker web`. Returns its URL."""
    return lab.start("web", "--listen", "127.0.0.1:0", *options, env=env).stdout.readline().decode().strip()


def visit(page, lab, path, *options, env=None):
    """Open a path of a new `jobtracker web`, as the store's owner. Returns the server's URL."""
    token = lab.run("token", "create").out
    url = serve(lab, *options, env=env)
    sign_in(page, url + path, token)
    return url


def confirm(page, verb, question):
    """Press a button, and agree to its question. Returns the dialog, which goes on to say what came of it."""
    page.get_by_role("button", name=verb, exact=True).click()
    dialog = page.get_by_role("dialog", name=f"{question}?")
    dialog.get_by_role("button", name=question).click()
    expect(page.get_by_role("button", name="Close")).to_be_focused()
    return page.get_by_role("dialog")


def downloaded(page, name):
    """The name and the content of what a button saves."""
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()
