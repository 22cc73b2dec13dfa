"""The sampler's reading of cgroups, from files laid out as each runtime does. The test cluster's node has none."""

import subprocess

import pytest

from jobtracker.backends.kubernetes.rendering.sampler import read_note, read_sample, sample_once
from jobtracker.domain.units import GIB, MIB
from tests.support.gpus import FakeGpus

UID = "0f1e2d3c-aaaa-bbbb-cccc-0123456789ab"
MOUNTS = f"900 800 8:1 /var/lib/kubelet/pods/{UID}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n"
SYSTEMD = f"/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-1.scope"
V2 = {
    "cgroup.procs": "7\n12\n",
    "cpu.stat": "usage_usec 90000000\nuser_usec 1\n",
    "memory.current": "1\n",
    "memory.peak": f"{9 * GIB}\n",
    "memory.stat": f"anon {GIB}\nfile {6 * GIB}\nshmem {GIB}\nfile_mapped 5\n",
}
V1 = {
    "cpuacct/cpuacct.usage": "90000000000\n",
    "memory/cgroup.procs": "7\n",
    "memory/memory.max_usage_in_bytes": f"{9 * GIB}\n",
    "memory/memory.stat": f"rss 1\nshmem 1\ntotal_cache {6 * GIB}\ntotal_rss {GIB}\ntotal_shmem {GIB}\n",
}


def sample(folder, cgroup, files, gpus=0, path=""):
    for name, text in {"own": cgroup, "mounts": MOUNTS, **{f"fs/{key}": text for key, text in files.items()}}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    script = sample_once(gpus).replace("/sys/fs/cgroup", f"{folder}/fs").replace("<$$/cgroup", f"<{folder}/own")
    # Nor are this machine's processes a container's.
    script = script.replace("done <$$/mountinfo", f"done <{folder}/mounts").replace("scan; ", "")
    done = subprocess.run(["/bin/sh", "-c", script], capture_output=True, env={"PATH": path}, check=True)
    return read_sample(done.stdout, 30_000, 60_000)


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/\n", V2),
        (f"0::{SYSTEMD}\n", {f"{SYSTEMD[1:]}/{name}": text for name, text in V2.items()}),
        (f"5:memory:/kubepods/pod{UID}/c\n4:cpu,cpuacct:/kubepods/pod{UID}/c\n0::/\n", V1),
    ],
    ids=["v2", "v2 and privileged", "v1"],
)
def test_a_containers_own_cgroup_gives_its_cpu_time_and_its_memory_without_the_cache(tmp_path, cgroup, files):
    source, found = sample(tmp_path, cgroup, files)
    assert (source, found.cpu_time, found.mem, found.mem_peak - found.cache) == ("cgroup", 90_000, 2 * GIB, 4 * GIB)


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [("0::/\n", V2 | {"cgroup.procs": "0\n7\n"}), ("5:memory:/kubepods/pod-of-the-node\n", V1), ("0::/\n", {})],
    ids=["shared v2", "shared v1", "none"],
)
def test_a_cgroup_that_is_not_the_containers_own_is_not_believed(tmp_path, cgroup, files):
    source, found = sample(tmp_path, cgroup, files)
    assert source == "processes" and found.cpu_time < 5000 and 0 < found.mem < 50 * MIB


@pytest.mark.parametrize(
    ("fault", "percents", "problem"),
    [("", [97, 0], None), ("exit 9", [], "nvidia-smi failed"), ("echo '* at=1 smi=0'", [97, 0], None)],
)
def test_gpus_are_read_with_nvidia_smi(tmp_path, fault, percents, problem):
    gpus = FakeGpus(tmp_path / "bin", 2)
    gpus.set(97, 512, gpu=0)
    gpus.misbehave(fault)
    _, found = sample(tmp_path, "0::/\n", V2, gpus=2, path=str(gpus.folder))
    assert ([gpu.percent for gpu in found.gpus], found.problems.get("gpu")) == (percents, problem)
    assert found.cpu_time == 90_000


@pytest.mark.parametrize("note", [b"", b"\xff\xfe", b"every=0 from=1 at=2", b"every=30 from=9 at=2", b"every=1 at=nan"])
def test_a_note_that_is_no_sample_is_ignored(note):
    assert read_note(note) is None
