import re
import subprocess
import sys
from collections import defaultdict

import click
import pytest
import yaml
from pydantic import BaseModel

import jobtracker
from jobtracker.backends.kubernetes.connection.permissions import NEEDS
from jobtracker.cli import root
from jobtracker.config.model import Config, load_config
from jobtracker.domain.options import JobOptions
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import Reason
from jobtracker.formats import values
from jobtracker.formats.keys import JobKeys
from jobtracker.queries.detail import DURATION_KEYS, SIZE_KEYS
from tests.support.lab import PROJECT

PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("examples/**/*.md")]


@pytest.mark.slow
def test_schema_is_fresh(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/write-schema", tmp_path], check=True)
    stale = [
        path.name for path in tmp_path.iterdir() if path.read_text() != (PROJECT / "schema" / path.name).read_text()
    ]
    assert not stale, "run scripts/write-schema"


def test_the_roles_grant_exactly_what_doctor_checks():
    granted = defaultdict(set)
    for path in (PROJECT / "systemd/rbac").iterdir():
        for rule in (rule for item in yaml.safe_load_all(path.read_text()) for rule in item.get("rules", ())):
            for resource in rule["resources"]:
                granted[path.name, resource] |= set(rule["verbs"])
    assert granted == {(need.role, need.resource): set(need.verbs.split()) for need in NEEDS}


def test_the_python_api_offers_little():
    assert sorted(jobtracker.__all__) == ["Job", "Tracker", "TrackerError", "__version__"]


def test_every_job_key_can_be_given_is_checked_and_is_stored():
    assert {*JobOptions.__annotations__, "command"} == JobKeys.model_fields.keys()
    assert JobKeys.model_fields.keys() <= Spec.__annotations__.keys()


def test_the_keys_that_are_shown_as_durations_and_sizes_are_those_that_are_parsed_so():
    def parsed_as(*kinds):
        fields = JobKeys.model_fields.items()
        return {key for key, field in fields if field.annotation in [kind | None for kind in kinds]}

    assert set(DURATION_KEYS) == parsed_as(values.Duration, values.TimeLimit)
    assert set(SIZE_KEYS) == parsed_as(values.Size)


def commands(group, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


def keys(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from (field.alias or name, *keys(field.annotation))
    for inner in getattr(annotation, "__args__", ()):
        yield from keys(inner)


def test_the_reference_names_every_command_flag_key_and_reason():
    quoted = " ".join(re.findall("`(.+?)`", (PROJECT / "docs/reference.md").read_text()))
    names = {*keys(Config), *Reason}
    for name, command in commands(root):
        assert command.help, name
        flags = (next((flag for flag in option.opts if flag.startswith("--")), name) for option in command.params)
        names |= {name, *(flag for flag in flags if flag[2:].replace("-", "_") not in set(keys(JobKeys)))}
    assert [name for name in sorted(names) if not re.search(rf"(?<![-\w]){name}(?![-\w])", quoted)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_in_the_docs_are_valid(page, tmp_path):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for config in re.findall("```toml\n(.+?)```", text, re.DOTALL):
        (tmp_path / "config.toml").write_text(config)
        load_config(str(tmp_path / "config.toml"))
