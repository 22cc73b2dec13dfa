"""Parse a watch's lines. After the calls, that is the daemon's largest cost, so most bytes are skipped."""

import json
import re

from jobtracker.domain.json import Json

# Within a JSON string a quote is escaped, so none of these can be a user's text.
_UID = re.compile(rb'"uid":"([^"]+)"')
_MANAGED_FIELDS, _SPEC = b',"managedFields":[', b']},"spec":{'
_MODIFIED, _DELETING = b'{"type":"MODIFIED"', b'"deletionTimestamp":"'


def parse_changes(lines: list[bytes]) -> list[Json]:
    """Parse the changes, leaving out each that a later change to the same object replaces.

    The last state before a deletion is always kept, since it says how a pod ended.
    """
    kept, replaced = [], set()
    for line in reversed(lines):
        match = _UID.search(line)
        uid = match[1] if match else None
        if uid in replaced:
            continue
        kept.append(json.loads(_without_managed_fields(line)))
        if uid and line.startswith(_MODIFIED) and _DELETING not in line:
            replaced.add(uid)
    return kept[::-1]


def _without_managed_fields(line: bytes) -> bytes:
    """`managedFields` is half of an object, and ends its metadata. A line that is laid out otherwise stays whole."""
    start, end = line.find(_MANAGED_FIELDS), line.find(_SPEC)
    return line[:start] + line[end + 1 :] if 0 < start < end else line
