"""What was allocated on each node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jobtracker.queries.conditions import Conditions
from jobtracker.queries.reporting import sql
from jobtracker.queries.reporting.groups import Group, Groups
from jobtracker.queries.view import StoreView
from jobtracker.store.triggers import used_by_pods


def wholly_on_nodes(view: StoreView, values: Mapping[str, object]) -> Groups:
    groups: Groups = defaultdict(Group)
    whole = f"""
        SELECT count(*), total(succeeded), total(failed_here), group_concat(waited), {sql.TIMES}
        FROM node_attempts WHERE node = :name AND {sql.WHOLE}
    """
    for node in sql.names_in_period(view, "node_attempts WHERE 1", "node", values):
        (sums,) = view.rows(whole, {**values, "name": node})
        groups[node, None].add("jobs", sums[:3])
        groups[node, None].add_attempts(*sums[3:])
    return groups


def of_type_wholly_on_nodes(view: StoreView, values: Mapping[str, object]) -> Groups:
    """Only their GPU time."""
    groups: Groups = defaultdict(Group)
    # In a join, SQLite would search the whole period again for each row.
    whole = f"""
        SELECT total(span * gpus) FROM node_attempts n WHERE node = :name AND {sql.WHOLE} AND gpus > 0 AND EXISTS (
            SELECT 1 FROM attempts INDEXED BY attempts_by_gpu_type WHERE {sql.HAS_TYPE} AND ended_at = n.ended_at
            AND started_at = n.started_at AND number = n.number AND task = n.task AND attempt = n.attempt
        )
    """
    for node in sql.names_in_period(view, "node_attempts WHERE 1", "node", values):
        groups[node, None].add("gpu_time", [view.value(whole, {**values, "name": node})])
    return groups


def on_nodes(view: StoreView, query: Conditions, key: str, conditions: Iterable[str], groups: Groups) -> Groups:
    """Add to `groups`. Each attempt counts as a job on each of its nodes, and its time is shared among its pods."""
    columns = f"{key} AS name_, a.detail, coalesce(a.ended_at, :now) - a.started_at AS ran"
    attempts = sql.matching_attempts(query, conditions, columns)
    share = "1.0 * count(*) / json_array_length(detail, '$.pods')"
    held = ", ".join(f"coalesce({used_by_pods(name, ':now')} / ran, {share} * {name})" for name in sql.RESOURCES)
    select = f"""
        SELECT json_extract(pod.value, '$.node') AS node, name_, wait, json_extract(detail, '$.state'),
            coalesce(max(json_extract(pod.value, '$.name') = json_extract(detail, '$.pod')), 1),
            span, {share}, failed, {held}
        FROM (SELECT *, row_number() OVER () AS row FROM ({attempts})), json_each(detail, '$.pods') pod
        WHERE node IS NOT NULL GROUP BY row, node
    """
    for node, name, wait, state, is_to_blame, span, part, failed, cpus, mem, gpus in view.stream(select, query.values):
        group, counts = groups[node, name], wait is not None
        group.add("jobs", (counts, counts and state == "SUCCEEDED", counts and failed and is_to_blame))
        group.add("run_time", (span * part, span * part * failed, span * cpus, span * mem, span * gpus))
        group.waits += [wait] if counts else []
    return groups
