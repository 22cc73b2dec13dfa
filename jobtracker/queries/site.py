"""What the live jobs hold of each node, and the users and accounts that jobs have had."""

import json
from collections import defaultdict

from jobtracker.domain.requests.partitions import Resources
from jobtracker.domain.spec import LOCAL
from jobtracker.queries.view import StoreView

_LIVE = """
    SELECT backend, j.cpus, j.mem, detail FROM jobs j INDEXED BY jobs_by_phase
    CROSS JOIN attempts a ON a.number = j.number AND a.task = j.task AND attempt = attempt_count
    WHERE phase = 'live'
"""
# It steps along the index from one name to the next, however many jobs each has.
_NAMES = """
    WITH RECURSIVE names(found) AS (
        SELECT '' UNION ALL SELECT (SELECT min({0}) FROM jobs INDEXED BY jobs_by_{0} WHERE {0} > found {1})
        FROM names WHERE found NOT NULL
    ) SELECT found FROM names WHERE found > ''
"""
_ACCOUNTS_OF_UNFINISHED = """
    SELECT DISTINCT account FROM jobs INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND account IS NOT NULL
"""


def held_on_nodes(view: StoreView) -> dict[tuple[bool, str], Resources]:
    """By whether the jobs are local, and the node's name. This machine may also be one of the cluster's nodes."""
    held: dict[tuple[bool, str], Resources] = defaultdict(lambda: Resources(cpus=0, mem=0, gpus=0))
    for backend, cpus, mem, detail in view.rows(_LIVE):
        is_local = backend == LOCAL
        for pod in json.loads(detail)["pods"]:
            if pod.get("node") and pod["state"] != "ended":
                node, own = held[is_local, pod["node"]], pod.get("held", {})
                # The queue counts one CPU for a local job that asks for none.
                node["cpus"] += own.get("cpus", cpus) or int(is_local)
                node["mem"] += own.get("mem", mem) or 0
                node["gpus"] += pod.get("gpus", 0)
    return dict(held)


def submitters(view: StoreView) -> set[str]:
    return {name for (name,) in view.rows(_NAMES.format("user", ""))}


def accounts_in_use(view: StoreView) -> set[str]:
    queries = (_NAMES.format("account", "AND ended_at IS NOT NULL"), _ACCOUNTS_OF_UNFINISHED)
    return {name for query in queries for (name,) in view.rows(query)}
