"""Find and parse the config. Commands that only read use this without the full check, which needs pydantic."""

import os
from typing import Any, NamedTuple

from jobtracker import __version__
from jobtracker.domain.errors import UserError
from jobtracker.domain.limits import MAX_CONFIG_BYTES, MAX_DEPTH, depth_of
from jobtracker.formats.scalars import Plain
from jobtracker.formats.text import paste_advice, read_text

_SITE_CONFIG = "/etc/jobtracker/config.toml"


class ConfigFile(NamedTuple):
    """The config, parsed but not checked. `path` is None if there is no file."""

    path: str | None
    text: str
    data: dict[str, Any]
    # What to tell the user about how the file was read.
    notes: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Equal in two processes that run the same release with the same config."""
        import zlib

        return f"{__version__} {self.path} {len(self.text)} {zlib.crc32(self.text.encode())}"

    def section(self, name: str) -> dict[str, Any]:
        section = self.data.get(name, {})
        if not isinstance(section, dict):
            raise UserError(f"{self.path}: {name} is not a table. Write it as [{name}].")
        return section


def find_config(named: str | None) -> str | None:
    """The path that is named, or else the user's config or the site's, whichever exists."""
    if named := named or os.environ.get("JOBTRACKER_CONFIG"):
        return os.path.abspath(os.path.expanduser(named))
    own = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "jobtracker/config.toml")
    return next((path for path in (own, _SITE_CONFIG) if os.path.exists(path)), None)


def read_config(named: str | None) -> ConfigFile:
    """`named` is the value of --config, if it was given."""
    path = find_config(named)
    if path is None:
        return ConfigFile(None, "", {})
    import tomllib

    text, notes = read_text(path, MAX_CONFIG_BYTES)
    too_deep = UserError(f"{path} is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    # tomllib takes quadratic time over a long dotted key.
    if any(line.partition("=")[0].count(".") > 10 * MAX_DEPTH for line in text.split("\n")):
        raise too_deep
    try:
        data = tomllib.loads(text, parse_float=Plain)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        advice = paste_advice(text) or "Correct that line; text needs quotes."
        raise UserError(f"{path} is not valid TOML: {error}", advice) from None
    if depth_of(data) > MAX_DEPTH:
        raise too_deep
    return ConfigFile(path, text, data, notes)
