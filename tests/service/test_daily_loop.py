"""The daily loop through a shared daemon, by real Unix users who have no kubeconfig."""

import json
import re
import shutil
import subprocess
import zipfile
from contextlib import closing

import pytest
import websocket

from scripts.cluster import workloads
from tests.support.cluster import REAL
from tests.support.lab import PATIENCE, PROJECT, eventually
from tests.support.projects import contents, project
from tests.support.serving import on_port
from tests.support.team import SYSTEM_PROGRAM, use_tls
from tests.support.terminal import OnTerminal

GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=60).read().decode())"


def get(user, url):
    return user.call("/usr/bin/python3", "-c", GET, url).out.strip()


@pytest.mark.heavy
@pytest.mark.own_nodes
def test_a_training_checkpoints_continues_and_is_fetched_while_a_shell_and_a_port_are_open(head_node, users, science):
    ann, bob, admin = users
    science.tenant.write_kubeconfig(head_node.kubeconfig).chmod(0o600)
    torch = {"mount": "/torch", "source": {"hostPath": {"path": workloads.TORCH}}}
    defaults = {"image": workloads.IMAGE, "volumes": ["torch"], "env": {"PYTHONPATH": "/torch"}, "node_selector": REAL}
    head_node.configure(volume={"torch": torch}, defaults=defaults, access={"run_as_submitter": True})
    head_node.daemon()
    shutil.copytree(PROJECT / "examples/training", ann.home / "training")
    options = "--code training --collect out --time 1h --signal USR1@5s --continue 1 --grace 5s"
    job = ann.submit(*options.split(), "--", "python", "train.py", "--steps", "1000000")
    head_node.printed(job, "starting at step 0")

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        closing(OnTerminal([*SYSTEM_PROGRAM, "shell", job], **ann.options())) as shell,
        subprocess.Popen([*SYSTEM_PROGRAM, "port", job, "6006"], **pipes, **ann.options()) as port,
    ):
        try:
            url = port.stdout.readline().decode().strip()
            shell.ready().type("echo $(id -u) $(ls)\n")
            shell.expect(f"{ann.uid} out train.py")
            eventually(lambda: json.loads(get(ann, url))["step"] > 100)
            assert get(bob, url) == "" and b"another user was refused" in port.stderr.readline()
            refused = [("exec", job, "id"), ("shell", job), ("port", job, "6006"), ("fetch", job), ("rerun", job)]
            refused += [("cancel", "--signal", "USR1", job), ("update", job, "--time", "+1h")]
            for words in refused:
                assert "belongs to games" in bob.run(*words, code=1).err
            assert admin.run("exec", job, "--", "id", "-u").out == f"{ann.uid}\n"

            # The limit is brought near only now, since a busy machine can take any time to load PyTorch.
            ann.run("update", job, "--time", f"{int(head_node.job(job)['elapsed_seconds']) + 12}s")
            eventually(lambda: "saved step" in head_node.log(job, "--attempt", "1"))
            eventually(lambda: head_node.job(job)["attempt_count"] == 2)
            ann.run("update", job, "--time", "1h")
            assert shell.wait() != 0
            saved = re.search("saved step ([0-9]+)", head_node.log(job, "--attempt", "1"))[1]
            head_node.printed(job, f"starting at step {saved}\n")
            assert json.loads(get(ann, url))["step"] >= int(saved)
            with closing(OnTerminal([*SYSTEM_PROGRAM, "shell", job], **ann.options())) as again:
                again.ready().type("touch enough\n")
                ann.run("wait", job)
            assert port.wait(PATIENCE) == 0
        finally:
            port.kill()

    assert [one["state"] for one in head_node.job(job)["attempts"]] == ["TIMEOUT", "SUCCEEDED"]
    assert ann.run("logs", job, "--all-attempts").out.endswith("learnt y = 3.0 x + 1.0\n")
    assert ann.run("fetch", job, "results").out == "results/out/checkpoint.pt\nresults/out/model.pt\n"
    model = ann.home / "results/out/model.pt"
    assert model.owner() == ann.name and zipfile.ZipFile(model).testzip() is None
    opened = [(one["actor"], one["data"]["kind"]) for one in head_node.event_log(job) if one["type"] == "SessionOpened"]
    assert set(opened) == {("games", "shell"), ("games", "port"), ("news", "exec")}


def test_a_user_sees_nothing_of_anothers_code_or_params_and_keeps_to_the_sites_rules(head_node, users):
    ann, bob, admin = users
    rules = {"params": {"run": {"pattern": "[0-9]"}}, "accounts": {"closed": ["root"]}, "profiles": {"big": ["root"]}}
    head_node.configure(access=rules, limits={"max_priority": 5}, profile={"big": {"cpus": 9}})
    head_node.daemon()
    project(ann.home, {"x": ""})
    job = ann.submit("--image", "x", "--hold", "--code", "project", "--grid", "run=1,2", "--collect", "x", "true")
    columns = "history", "-n", "-o", "params.run", "--sort", "params.run"
    assert [user.run(*columns).out.split() for user in (ann, bob)] == [["1", "2"], ["-", "-"]]
    assert json.loads(bob.run("show", f"{job}_0", "--json").out)["spec"].keys().isdisjoint({"code", "grid", "params"})
    assert "matches [0-9]" in ann.run("rerun", job, "--grid", "run=8..10", code=2).err
    for words in (("update", "--priority", "6"), ("update", "-A", "closed"), ("rerun", "-p", "big")):
        ann.run(*words, job, code=1)
    admin.run("update", job, "--priority", "6")
    admin.run("update", job, "-A", "closed", code=1)
    assert len(json.loads(ann.run("history", "--json").out)) == 2
    ann.run("cancel", job)
    assert "no job that has ended matches" in admin.run("rerun", "-s", "CANCELLED").err
    new = admin.run("rerun", "-s", "CANCELLED", "-u", "games", "--hold", "--mem", "1G").out.strip()
    assert head_node.job(new)["user"] == "games"


def test_an_admin_gets_no_shell_as_the_daemons_own_account(head_node, users):
    head_node.daemon()
    job = head_node.sh("sleep 600")
    head_node.until(job, state="RUNNING")
    assert "the daemon's own account" in users[2].run("exec", job, "id", code=1).err


@pytest.mark.needs("openssl")
def test_all_of_it_works_by_token_over_tls_and_not_with_a_wrong_one(head_node):
    env, data = use_tls(head_node), bytes(range(256)) * 20_000
    head_node.daemon()
    project(head_node.folder, {"data": data})
    script = "cat >input; echo ready; until [ -e go ]; do sleep 0.1; done"
    words = "run", "--code", "project", "--collect", "*", "sh", "-c", script
    with open(head_node.folder / "project/data") as stdin:
        client = head_node.start(*words, stdin=stdin, env=env)
    assert client.stdout.readline() == b"ready\n"
    assert head_node.run("exec", "1", "cat", stdin=data * 4, env=env).raw == data * 4
    other = head_node.run("token", "create", "--user", "someone").out.strip()
    for token, refusal in (("jt_wrong", "The token is"), (other, "belongs to")):
        for words in (("exec", "1", "true"), ("port", "1", "80"), ("fetch", "1")):
            assert refusal in head_node.run(*words, env=env | {"JOBTRACKER_TOKEN": token}, code=1).err
    head_node.run("exec", "1", "touch", "go", env=env, code=None)
    assert client.wait(PATIENCE) == 0
    head_node.run("fetch", "1", "got", env=env)
    assert contents(head_node.folder / "got") == {"data": data, "input": data, "go": b""}


def test_a_session_that_is_asked_for_wrongly_gets_one_message(lab):
    token = lab.run("token", "create").out.strip()
    lab.sh("true", "--hold")
    with on_port(lab) as url:
        for request, message in (
            (b"[", "The request"),
            (b'{"kind": "exec", "comand": []}', "Did you mean 'command'"),
            (b'{"kind": "exec", "command": ["\\u0000"]}', "NUL"),
            (b'{"kind": "port", "port": 70000}', "is not a port"),
            (b'{"kind": "terminal"}', "takes no terminal"),
            (b'{"kind": "dance"}', "is not a kind"),
        ):
            address, header = f"ws{url[4:]}/v1/jobs/1/session", {"Authorization": f"Bearer {token}"}
            with closing(websocket.create_connection(address, PATIENCE, header=header, http_no_proxy=["*"])) as socket:
                socket.send_binary(request)
                assert message in json.loads(socket.recv()[1:])["error"]
    assert "SessionOpened" not in lab.events()
