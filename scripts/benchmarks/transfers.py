"""100 MB into a pod on the real node and out again, beside `kubectl cp`."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.kubernetes.connection.exec import PodChannel
from jobtracker.domain.states import JobId
from jobtracker.files.archive import job_folder
from jobtracker.store.writer import Store
from jobtracker.transfers.code import send_code
from jobtracker.transfers.collection import collect
from scripts.benchmarks.measure import Row, command, compare, megabytes, require, timed
from scripts.cluster import control
from scripts.cluster.common import TOOLS
from scripts.cluster.tenant import Tenant
from scripts.scratch import Site, until

_BYTES, _PAIRS = 100_000_000, 7
_CONFIG = 'defaults = { image = "busybox:test", grace = "1s", node_selector = { "testcluster/kind" = "real" } }\n'


def transfers(scratch: Path, large: Path) -> Iterator[Row]:
    with control.running(node=True, simulated=0) as root:
        yield from measure(scratch, Tenant(root / "kubeconfig"))


def measure(scratch: Path, tenant: Tenant) -> Iterator[Row]:
    """Each direction has two legs, through the store. The pod's leg is made from here, by the daemon's own code.

    In a job it lies between two reports of the kubelet, which come only once a second.
    """
    site, folder, data = Site(scratch, _CONFIG), scratch / "code", os.urandom(_BYTES)
    tenant.write_kubeconfig(site.kubeconfig)
    _allow_reading_pods(tenant)
    folder.mkdir()
    (folder / "data").write_text("small")
    loop = "--code", str(folder), "--collect", "data"
    with site.daemon() as pid, patch.dict(os.environ, KUBECONFIG=str(site.kubeconfig)):
        site.run("run", *loop, "true")
        site.run("fetch", "1", str(scratch / "got"))
        before = megabytes(pid)
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        (folder / "data").write_bytes(data)
        site.run("run", *loop, "true")
        site.run("fetch", "2", str(scratch / "got"))
        require((scratch / "got/data").read_bytes() == data, "the file came back changed")
        yield Row("the daemon's growth, 100 MB in and out", megabytes(pid, "VmHWM") - before, 30, unit="MB")

        site.run("submit", "--workdir", "/tmp", "sleep", "3600")
        until(lambda: site.count("state = 'RUNNING'"))
        pod = tenant.items("pods", labelSelector="jobtracker/id=3")[0]["metadata"]["name"]
        store, api = Store(site.home), Api(None, None)
        job, kubectl = store.load(JobId(2)), str(TOOLS / "conda/bin/kubectl")
        env = site.env | {"HOME": str(scratch)}

        def shell(script: str, words: list[str]) -> PodChannel:
            return PodChannel(api, pod, "main", ["sh", "-c", script, "sh", *words])

        def copy_in() -> float:
            (site.home.code / f"{job.spec.code.digest}.tar").unlink()
            site.run("exec", "3", "--", "rm", "-rf", "code")
            began = time.perf_counter()
            site.run("submit", *loop, "--hold", "true")
            send_code(shell, "/tmp", site.home, job, 0)
            return time.perf_counter() - began

        def copy_out() -> None:
            collect(shell, site.home, job, 0, 2 * _BYTES)
            site.run("fetch", "2", str(scratch / "got"))

        def after_removing(path: Path, work: Callable[[], float]) -> float:
            shutil.rmtree(path, ignore_errors=True)
            return work()

        with closing(store), closing(api):
            cp = [kubectl, "-n", tenant.namespace, "cp"]
            into = compare(
                "100 MB in: submit, and into the pod",
                copy_in,
                command([*cp, str(folder / "data"), f"{pod}:/tmp/data"], env),
                1.5,
                _PAIRS,
            )
            yield into
            site.run("exec", "3", "--", "cmp", "data", "code/data")
            ours = partial(after_removing, job_folder(site.home, job.key), timed(copy_out))
            out = compare(
                "100 MB out: collect, and fetch",
                ours,
                command([*cp, f"{pod}:/tmp/data", str(scratch / "copy")], env),
                1.5,
                _PAIRS,
            )
            require((scratch / "got/data").read_bytes() == (scratch / "copy").read_bytes() == data, "a copy differs")
            yield out
        yield Row("100 MB in and out", into.value + out.value, 1.5, into.baseline + out.baseline)


def _allow_reading_pods(tenant: Tenant) -> None:
    """`kubectl cp` also reads the pod, which the tracker's role may not."""
    tenant.create(
        "roles", {"metadata": {"name": "cp"}, "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}
    )
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "cp"}
    subjects = [{"kind": "ServiceAccount", "name": "jobtracker", "namespace": tenant.namespace}]
    tenant.create("rolebindings", {"metadata": {"name": "cp"}, "roleRef": role, "subjects": subjects})
