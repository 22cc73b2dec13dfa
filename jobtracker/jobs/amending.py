"""A stored job with some options changed, and all else as it was stored.

The request is resolved twice under today's config, with and without the options. Only what differs between the two is
taken, so a change of the config since the first submission does not come in with them.
"""

from contextlib import suppress
from dataclasses import fields, replace

from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.options import CLUSTER_ONLY
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.domain.units import Millis
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import prepare
from jobtracker.jobs.resolve import Resolved, overlay, parse

# They were for the first submission alone.
_NOT_REPEATED = ("key", "begin", "hold", "dependency")
_MAPS = ("env", "labels", "params")


def with_flags(request: Json, *layers: Json) -> Json:
    """The request with these keys, as they were typed, over its own flags."""
    flags = overlay(*map(_with_lists, (request.get("flags", {}), *layers)))
    return request | {
        "flags": {key: list(value) if isinstance(value, tuple) else value for key, value in flags.items()}
    }


def amended(
    spec: Spec, request: Json, options: Draft, config: Config, user: Caller, now: Millis
) -> tuple[Resolved, Json]:
    """The job with these options, and the request that now stands for it."""
    if options.manifests:
        raise UserError(f"{options.origin} is a manifest, which makes a whole job. Use `jobtracker submit -f`.")
    given = parse(options, config).keys
    old = request | {
        part: {key: value for key, value in request.get(part, {}).items() if key not in _NOT_REPEATED}
        for part in ("keys", "flags")
    }
    # The old program's arguments do not go to a new one.
    no_args: Json = {"args": []} if given.keys() & {"command", "script"} and spec.args else {}
    new = with_flags(old, no_args, options.keys, options.flags)
    new |= {"snapshot": options.snapshot} if options.snapshot else {}
    if given.get("backend") == LOCAL:
        dropped = set(CLUSTER_ONLY) - given.keys() - ({"gpus"} if config.local.gpus else set())
        kept = [key for key in (*new["keys"], *new["flags"]) if key not in dropped]
        new |= {part: {key: new[part][key] for key in kept if key in new[part]} for part in ("keys", "flags")}
    here = options._replace(origin="the job", lines={})
    after = prepare(Draft.of_request(new, here), config, user, now)
    with suppress(UserError, DeniedError):
        before = prepare(Draft.of_request(old, here._replace(default_name=None)), config, user, now)
        if after.spec.backend == before.spec.backend == spec.backend:
            notes = [note for note in after.notes if note not in before.notes]
            return after._replace(spec=_with_difference(spec, before.spec, after.spec, given), notes=notes), new
    return after, new


def _with_difference(stored: Spec, before: Spec, after: Spec, given: Json) -> Spec:
    changes: Json = {}
    for name in (field.name for field in fields(Spec) if field.init):
        old, new = getattr(before, name), getattr(after, name)
        if name in _MAPS:
            kept = {key: text for key, text in getattr(stored, name).items() if key in new or key not in old}
            changed = {key: text for key, text in new.items() if text != old.get(key) or key in given.get(name, ())}
            changes[name] = kept | changed
        elif old != new or name in given:
            changes[name] = new
    return replace(stored, **changes)


def _with_lists(keys: Json) -> Json:
    """With one spelling of each key, and lists where `overlay` adds them up."""
    keys = {"continue_" if key == "continue" else key: value for key, value in keys.items() if value is not None}
    return keys | {key: [keys[key]] for key in ("volumes", "notify") if not isinstance(keys.get(key, []), list)}
