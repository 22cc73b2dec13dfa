"""A lab whose kubeconfig has only the shipped roles, in a namespace of its own."""

import secrets
import time

from scripts.cluster.simulated_nodes import CAPACITY
from tests.support.lab import Lab, eventually

REAL, SIMULATED = ({"testcluster/kind": kind} for kind in ("real", "simulated"))


class ClusterLab(Lab):
    def __init__(self, folder, tenant, *, is_test_cluster=True):
        super().__init__(folder)
        self.tenant = tenant
        self.image = "busybox:test" if is_test_cluster else "busybox:1.36"
        self.node_selector = REAL if is_test_cluster else {}
        tenant.write_kubeconfig(self.kubeconfig)
        self.configure(defaults={"image": self.image, "node_selector": self.node_selector, "grace": "5s"})

    def share(self):
        """A folder that jobs see at the same path. The real node has this machine's files."""
        path = self.folder / "shared"
        path.mkdir(mode=0o777, exist_ok=True)
        volume = {"mount": path, "source": {"hostPath": {"path": path}}}
        self.configure(volume={"shared": volume}, defaults={"volumes": ["shared"]})
        return path

    def pods(self, job_id):
        return self.tenant.items("pods", labelSelector=f"jobtracker/id={job_id}")

    def pod(self, job_id):
        return eventually(lambda: self.pods(job_id), f"a pod of job {job_id}")[0]

    def pod_reaches(self, job_id, *phases):
        eventually(lambda: self.pod(job_id)["status"]["phase"] in phases, f"the pod to be {phases}")
        return self.pod(job_id)

    def kubelet_log(self, pod):
        """With the wrapper's notes."""
        return self.tenant.text(f"pods/{pod['metadata']['name']}/log").decode()

    def cluster_job(self, job_id):
        return eventually(lambda: self.tenant.items("jobs", labelSelector=f"jobtracker/id={job_id}"))[0]

    def assert_clean(self):
        eventually(lambda: not self.tenant.leftovers(), self.tenant.leftovers)

    def plain_job(self, name, script, labels=None, **spec):
        """A Job as someone with kubectl would write it."""
        container = {"name": "work", "image": self.image, "command": ["sh", "-c", script]}
        pod = {"restartPolicy": "Never", "nodeSelector": self.node_selector, "containers": [container]}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels or {}},
            "spec": {"template": {"spec": pod | {"terminationGracePeriodSeconds": 1}}} | spec,
        }


class ManualNodes:
    """Nodes with no kubelet, on which the test sets each pod's status: for what the test cluster cannot bring about."""

    def __init__(self, lab, count):
        self._tenant, group = lab.tenant, f"manual-{secrets.token_hex(3)}"
        self.names = [f"{group}-{index}" for index in range(count)]
        self._labels = {"testcluster/kind": group}
        for name in self.names:
            self.add(name)
        lab.configure(defaults={"node_selector": self._labels}, logs={"patience": "1s"})

    def add(self, name):
        status = {"capacity": CAPACITY, "allocatable": CAPACITY, "conditions": [{"type": "Ready", "status": "True"}]}
        labels = self._labels | {"kubernetes.io/hostname": name}
        self._tenant.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        self._tenant.call("PATCH", f"nodes/{name}", {"spec": {"taints": None}})

    def scheduled_pod(self, job_id, attempt=1):
        """The attempt's pod, once it has a node."""
        query = {"labelSelector": f"jobtracker/id={job_id},jobtracker/attempt={attempt}"}
        return eventually(lambda: self._tenant.items("pods", fieldSelector="spec.nodeName!=", **query))[0]

    def set_status(self, pod, phase, *, reason=None, conditions=(), why=None, **terminated):
        """Its container is running or, given `terminated` fields, has ended for `why`. `reason` is the pod's."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ended = {"terminated": {"startedAt": now, "finishedAt": now, "reason": why} | terminated}
        container = {"name": "main", "image": "any", "imageID": "", "ready": False, "restartCount": 0}
        status = {
            "phase": phase,
            "reason": reason,
            "startTime": now,
            "conditions": [one | {"lastTransitionTime": now} for one in conditions],
        }
        status["containerStatuses"] = [container | {"state": ended if terminated else {"running": {"startedAt": now}}}]
        self._tenant.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": status})
