import json

import pytest

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError
from jobtracker.domain.limits import MAX_FILE_BYTES
from jobtracker.domain.units import HOUR
from jobtracker.formats.jobfile import read_job_file, read_jobs
from jobtracker.jobs.resolve import resolve

SITE = Config.model_validate(
    {
        "defaults": {"time": "1h", "env": {"A": "default", "B": "default"}, "volumes": ["home"], "gpus": 1},
        "profile": {"big": {"image": "big:1", "time": "2h", "env": {"B": "profile"}, "volumes": ["run"]}},
        "volume": {
            "home": {"mount": "/home", "source": {"emptyDir": {}}},
            "run": {"mount": "/run", "source": {"hostPath": {"path": "/data/{params.a}{params.b}"}}},
        },
    }
)
CLEAN = "name: café\ncommand: [echo]\nscript:\nlabels: {a: b}\n"


def spec_of(text, **flags):
    drafts, _ = read_job_file(text if isinstance(text, bytes) else text.encode(), "job.yaml")
    return resolve(drafts[0]._replace(flags=flags), SITE, 0).spec


def test_values_are_read_as_typed():
    spec = spec_of("command: [echo, 010, no, 1e3]\ntime: 1:30:00\nenv: {FLAG: no, VERSION: 1.10, DAY: 2026-03-01}")
    assert (spec.command, spec.time) == (("echo", "010", "no", "1e3"), 1.5 * HOUR)
    assert spec.env.items() >= {"FLAG": "no", "VERSION": "1.10", "DAY": "2026-03-01"}.items()
    assert spec_of('{"command": ["echo", 1.10]}').command == ("echo", "1.10")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        f"---\n# a comment\n\n{CLEAN}...\n".encode(),
        json.dumps({"name": "café", "command": ["echo"], "labels": {"a": "b"}}, indent="\t").encode("utf-8-sig"),
    ],
)
def test_a_file_saved_in_any_ordinary_way_reads_the_same(saved):
    assert spec_of(saved) == spec_of(CLEAN)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
REFUSED = {
    "line 3: the key 'time' is already on line 2": "command: [a]\ntime: 1h\ntime: 2h",
    "line 3: the key 'name' is already on line 1": '{"name": "a",\n"command": ["a"],\n"name": "b"}',
    "line 2: retires: unknown key. Did you mean 'retries'": "command: [a]\nretires: 2",
    "line 2: mem: 'lots' is not a size": "command: [a]\nmem: lots",
    "line 1: command: 'echo hi' is not a list": "command: echo hi",
    "line 2: not valid YAML": "command: [a]\n\tname: x",
    "Line 1 has a special space": "name:\u00a0a\ncommand: [a]",
    "wrapped in Markdown": "```yaml\ncommand: [a]\n```",
    "more than 250,000 values": BOMB,
    "nested more than 40 levels": "[" * 5000 + "]" * 5000,
    "larger than the limit": b"#" * (MAX_FILE_BYTES + 1),
    "not a text file": b"PK\3\4\0\0",
    "holds no job": "# nothing",
    "the tag": "command: !!python/object/apply:os.system [id]",
    "only a cluster job can have it": "command: [a]\nshm: 1G",
    "Did you mean 'tolerations'": "image: a\npod: {toleration: []}",
    "the tracker sets it": "image: a\npod: {restartPolicy: Always}",
    "could lead out of a path": "profile: big\nparams: {a: ../etc, b: x}",
    "Remove the '..'": "profile: big\nparams: {a: '.', b: '.'}",
    "The parameter a is './', which would give the volume run the folder above": "profile: big\nparams: {a: ./, b: /}",
    "The parameter b is '/'": "profile: big\nparams: {a: x, b: /}",
    "jobtracker- are the tracker's": "image: a\npod: {initContainers: [{name: jobtracker-ssh, image: a}]}",
    "needs the parameter b": "profile: big\nparams: {a: x}",
    "stored for ever": "kind: Secret\nmetadata: {name: key}",
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_bad_files_are_refused_with_their_cause(complaint):
    with pytest.raises(UserError, match=complaint):
        spec_of(REFUSED[complaint])


def test_a_json_file_that_starts_with_a_comment_is_told_about_json():
    with pytest.raises(UserError, match=r"line 1: not valid JSON.*no comments"):
        read_jobs('// nightly\n{\n"name": "a",\n"command": ["a"]\n}', "job.json")


def test_layers_merge_maps_add_volumes_and_replace_the_rest():
    spec = spec_of("profile: big\ntime: 3h\nenv: {C: file, D: file}\nparams: {a: x, b: y}", env={"D": "flag"})
    assert spec.env == {"A": "default", "B": "profile", "C": "file", "D": "flag"}
    assert (spec.backend, spec.time, [volume.name for volume in spec.volumes]) == (
        "kubernetes",
        3 * HOUR,
        ["home", "run"],
    )
    assert spec.volumes[1].source == {"hostPath": {"path": "/data/xy"}}


def test_cluster_keys_in_the_defaults_do_not_stop_a_local_job():
    spec = spec_of("command: [date]")
    assert (spec.backend, spec.gpus, spec.volumes) == ("local", 0, ())


def test_grace_can_be_given_as_the_pods_own_field():
    assert spec_of("image: a\npod: {terminationGracePeriodSeconds: 3600}").grace == HOUR
