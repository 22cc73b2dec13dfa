"""The job that a `[check.NAME]` runs on each type of machine."""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import Millis
from jobtracker.jobs.access import Caller, with_own_volumes
from jobtracker.jobs.placeholders import refuse_missing_params, with_params
from jobtracker.jobs.resolve import ParsedDraft, overlay, resolve_parsed, site_keys

_NOT_JOB_KEYS = ("mode", "patience", "machine_type")


class CheckJobs:
    """Where a check varies, its own keys need not make a whole job, until a node of some other type needs one."""

    def __init__(self, name: str, config: Config, caller: Caller, now: Millis) -> None:
        if name not in config.check:
            raise UserError(f"There is no [check.{name[:60]}] in the config. {suggest(name, config.check)}")
        self.config, self.caller, self.check = config, caller, config.check[name]
        self._name, self._now = name, now
        self._specs = {kind: self._resolve(kind) for kind in list[str | None](self.check.machine_type) or [None]}

    def spec_for(self, machine_type: str | None) -> Spec:
        kind = machine_type if machine_type in self.check.machine_type else None
        if kind not in self._specs:
            self._specs[kind] = self._resolve(kind)
        return self._specs[kind]

    def _resolve(self, machine_type: str | None) -> Spec:
        keys = {key: value for key, value in self.check.given().items() if key not in _NOT_JOB_KEYS}
        variant = {} if machine_type is None else self.check.machine_type[machine_type].given()
        try:
            return self._spec(overlay({"name": f"check-{self._name}"}, keys, variant, {"backend": KUBERNETES}))
        except UserError as error:
            place = "" if machine_type is None else f".machine_type.{machine_type}"
            raise UserError(f"check.{self._name}{place}: {error}") from None

    def _spec(self, keys: Json) -> Spec:
        site = site_keys(keys.get("profile") or self.config.defaults.profile, self.config)
        filled = with_params(keys, overlay(site, keys).get("params", {}))
        # The site's defaults are for work: they must not keep a check off its node, or run it again until it passes.
        selector = dict.fromkeys(site.get("node_selector", ())) | keys.get("node_selector", {})
        asked = ParsedDraft(filled | {"node_selector": selector}, {}, None)
        spec = resolve_parsed(asked, Draft(), self.config, self._now).spec
        for layer in (site, keys):
            refuse_missing_params(spec, layer, remedy="Set it in the check's `params`.")
        own = {"keep": keys.get("keep", 0), "notify": keys.get("notify", ())}
        spec = replace(spec, retry_on=(), array=None, dependency=(), hold=False, begin=None, key=None, **own)
        return with_own_volumes(self.caller, spec, self.config)
