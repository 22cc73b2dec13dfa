"""`{field}` placeholders in a site's URLs and message bodies, filled in from a job."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jobtracker.domain.errors import UserError, quote, suggest

T = TypeVar("T")

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]+)((?:\.[^{}]+)?)\}")
_FIELDS = (
    "id name user account backend labels params key state reason message exit_code result submitted_at started_at "
    "ended_at elapsed_seconds attempt_count nodes cpus gpus node_names delivery_id"
).split()
# Where a job's pod is. A link can name them; a message to a receiver does not hold them.
PLACE_FIELDS = frozenset({"pod", "namespace"})


def check_template(template: T) -> T:
    """For a link. Raises UserError if it names a field that jobs do not have."""
    fill(template, dict.fromkeys(PLACE_FIELDS))
    return template


def check_message_template(template: T) -> T:
    """For a receiver. Raises UserError if it names a field that its messages do not have."""
    fill(template, {})
    return template


def fields_in(template: str) -> set[str]:
    return {match[1] for match in _PLACEHOLDER.finditer(template)}


def fill(template: Any, job: Mapping[str, Any]) -> Any:
    """Fill a JSON value. A text that is one placeholder alone becomes that field's value, of whatever type."""
    if isinstance(template, dict):
        return {key: fill(item, job) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, job) for item in template]
    if not isinstance(template, str):
        return template if isinstance(template, int | float | None) else str(template)
    whole = _PLACEHOLDER.fullmatch(template)
    return _lookup(whole, job) if whole else fill_text(template, job)


def fill_text(template: str, job: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """A missing value becomes nothing, and one that is not text becomes JSON."""

    def text_of(match: re.Match[str]) -> str:
        value = _lookup(match, job)
        if value is None:
            return escape("")
        return escape(value if isinstance(value, str) else json.dumps(value))

    return _PLACEHOLDER.sub(text_of, template)


def fill_url(template: str, job: Mapping[str, Any]) -> str:
    """As `fill_text`, escaping each value so that it stays within its part of the URL."""
    from urllib.parse import quote as percent_encode

    # A whole segment of dots would be resolved as a step up the path, even if its dots were encoded.
    return fill_text(template, job, lambda text: percent_encode(text if text.strip(".") else "_" * len(text), safe=""))


def _lookup(match: re.Match[str], job: Mapping[str, Any]) -> Any:
    if match[1] in PLACE_FIELDS:
        if match[1] not in job:
            raise UserError(f"{quote(match[0])} is filled only in server.dashboard_url. Use {{id}} or {{node_names}}.")
    elif match[1] not in _FIELDS:
        known = [*_FIELDS, *(PLACE_FIELDS & job.keys())]
        raise UserError(f"{quote(match[0])} is not a field of a job. {suggest(match[1], known)}")
    value, path = job.get(match[1]), match[2][1:]
    while path and isinstance(value, dict):
        # A key can itself have dots in it, as a label's often does.
        key, _, rest = (path, "", "") if path in value else path.partition(".")
        value, path = value.get(key), rest
    return None if path else value
