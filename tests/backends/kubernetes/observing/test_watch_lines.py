import json

from jobtracker.backends.kubernetes.observing.watch_lines import parse_changes

TRICKY = ',"managedFields":[ ]},"spec":{ "deletionTimestamp":" "uid":"other"'


def line(kind, uid, phase, separators=(",", ":"), **metadata):
    metadata = {"uid": uid, **metadata, "annotations": {"script": TRICKY}, "managedFields": [{"f:spec": {}}]}
    item = {"metadata": metadata, "spec": {"text": TRICKY}, "status": {"phase": phase}}
    return json.dumps({"type": kind, "object": item}, separators=separators).encode()


def test_a_replaced_change_is_skipped_but_never_the_last_before_a_deletion():
    lines = [
        line("ADDED", "a", "Pending"),
        line("ADDED", "b", "Pending"),
        line("MODIFIED", "a", "Running"),
        line("MODIFIED", "a", "Succeeded"),
        b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"7"}}}',
        line("MODIFIED", "a", "Succeeded", deletionTimestamp="now"),
        line("DELETED", "a", "Succeeded"),
    ]
    wanted = [json.loads(lines[index]) for index in (1, 3, 4, 5, 6)]
    for change in wanted:
        change["object"]["metadata"].pop("managedFields", None)
    assert parse_changes(lines) == wanted


def test_lines_that_are_laid_out_otherwise_are_parsed_whole():
    lines = [line("MODIFIED", "a", phase, separators=(", ", ": ")) for phase in ("Running", "Failed")]
    assert parse_changes(lines) == list(map(json.loads, lines))
