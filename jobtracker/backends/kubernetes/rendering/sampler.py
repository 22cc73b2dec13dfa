"""The POSIX sh that takes a sample inside a container, and the reading of what it prints.

A sample is one line of `KEY=NUMBER` fields, and then, after `gpus=`, nvidia-smi's lines joined by semicolons:

    every=30 from=8113.20 at=8143.22 usec=59100000 anon=8192000 shmem=0 file=4096 peak=9011200 of=2 gpus=97, 512;0, 4;

The figures come from the container's cgroup if it has one of its own, and otherwise from its processes in /proc.
"""

import re

from jobtracker.backends.kubernetes.rendering.scanning import GROUP_SIGNALS, SCAN
from jobtracker.domain.limits import KIB
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage import samples
from jobtracker.domain.usage.samples import CGROUP, GPU, MEM, PROCESSES, Sample

# Linux counts 100 ticks to the second on every architecture that Kubernetes runs on.
_TICK: Millis = 10
_FIELD = re.compile(r"\b([a-z_]+)=([0-9]{1,19}(?:\.[0-9]{1,2})?)(?= |$)")
_LONGEST_LINE = 4 * KIB
_NOT_FOUND = 127
_TOO_SHORT = "it ended before its first sample, and its node has no cgroup that keeps the peak"

# A cgroup is the container's own if its path names the pod, whose UID is in the path of its /etc/hosts. In a cgroup
# namespace the path is /, and then it must hold no process from outside, which would be listed as 0.
_FIND_CGROUP = """\
c= a= u=none; while read -r l; do case $l in */etc-hosts\\ *) u=${l%%/etc-hosts *}; u=${u##*-};; esac
done <$$/mountinfo; while IFS=: read x k p; do case $k,$p in ,/|,*$u*) [ -e $r$p/memory.current ] && c=$r$p;;
memory,*$u*) c=$r/memory; [ -e $c$p ] && c=$c$p;; *cpuacct*,*$u*) a=$r/cpuacct; [ -e $a$p ] && a=$a$p;; esac
done <$$/cgroup; while read p; do [ $p = 0 ] && c=; done <$c/cgroup.procs
"""
_READ_CGROUP = """\
read v <$a/cpuacct.usage && o="$o nsec=$v"; read x v <$c/cpu.stat && o="$o ${x#*_}=$v"
while read k v; do case $k in anon|file|shmem|slab_reclaimable|total_rss|total_cache|total_shmem) o="$o $k=$v";; esac
done <$c/memory.stat; { read v <$c/memory.peak || read v <$c/memory.max_usage_in_bytes; } && o="$o peak=$v"
"""
# A process's times include those of the children that it has waited for. Another user's process gives only its RSS.
_READ_PROCESSES = """\
scan; t=0 n=0 h=0; for p in $$ $roots $work; do read -r s <$p/stat || continue; set -- ${s##*) }
t=$((t + ${12} + ${13} + ${14} + ${15})) m=0
while read k v x; do case $k in VmHWM:) [ $v -gt $h ] && h=$v;; VmRSS:) m=$v; break;; esac; done <$p/status
while read k v x; do [ $k = Pss: ] && m=$v && break; done <$p/smaps_rollup; n=$((n + m)); done
o="$o ticks=$t pss=$n hwm=$h"
"""
# GKE keeps the driver's files outside the usual paths.
_READ_GPUS = f"""\
n=/usr/local/nvidia; v=$(PATH=$PATH:$n/bin; export LD_LIBRARY_PATH=$n/lib64:$LD_LIBRARY_PATH
exec {" ".join(samples.NVIDIA_SMI)}); o="$o of=%d smi=$? gpus="; IFS='
'; set -f; for l in $v; do o="$o$l;"; done
"""


def _sampling(gpus: int) -> str:
    """Defines `sample`, which needs a subshell and sets $o. With an argument, it leaves out the GPUs."""
    of_gpus = f'[ "$last" ] && return; {_READ_GPUS % gpus}' if gpus else ""
    return (
        f"sample(){{ last=$1 r=/sys/fs/cgroup; cd /proc; read v x <uptime; o=at=$v; {_FIND_CGROUP}"
        f'if [ "$c" ]; then {_READ_CGROUP}else {_READ_PROCESSES}fi; {of_gpus}}}\n'
    )


def sample_once(gpus: int) -> str:
    """A script for an exec, which prints one sample of a container with that many GPUs."""
    return f"""exec 2>/dev/null; PATH=$PATH:/usr/bin:/bin\n{SCAN}{_sampling(gpus)}sample; printf '%s\\n' "$o"\n"""


def start_sampler(gpus: int, interval: Millis) -> str:
    """For the wrapper, which has `note` and `scan`. It defines `stop_sampler`, which prints a last sample.

    The sampler outlasts every signal that a job is likely to get, and leaves nothing behind when it is stopped. So it
    does all its waiting in the background, where it can be cut short.
    """
    pauses = " ".join(str(pause // SECOND) for pause in samples.pauses(interval))
    head = f'note "usage every={interval // SECOND} from=${{jobtracker_up%% *}}'
    return f"""\
{_sampling(gpus)}read jobtracker_up </proc/uptime
(trap '' {GROUP_SIGNALS} TERM; trap 'kill -9 $!; wait; exit' VTALRM; PATH=$PATH:/usr/bin:/bin; set -- {pauses}
while [ -e /proc/$$ ]; do sleep ${{1:-{interval // SECOND}}} & wait $! || [ $? = 137 ] || exit; [ $# = 0 ] || shift
(trap - TERM; sample; {head} $o") & wait $!; done) & jobtracker_sampler=$!
stop_sampler(){{ kill -VTALRM $jobtracker_sampler; kill -CONT $jobtracker_sampler; wait $jobtracker_sampler
(sample last; {head} last=1 $o"); }}
"""


def read_note(payload: bytes) -> tuple[str, Sample] | None:
    """As `read_sample`, for the wrapper's note, which tells its own time."""
    fields = _fields(payload)
    if not (fields.get("every") and "from" in fields and fields.get("at", -1) >= fields["from"]):
        return None
    # The last sample may come in the same tick of the clock as the one before.
    offset = round((fields["at"] - fields["from"]) * SECOND) + ("last" in fields)
    return read_sample(payload, round(fields["every"] * SECOND), offset)


def read_sample(line: bytes, interval: Millis, offset: Millis) -> tuple[str, Sample] | None:
    """The source and the sample. None if the line is not one."""
    fields = {key: round(value) for key, value in _fields(line).items()}
    if "at" not in fields:
        return None
    gpus, problems = _gpus(fields, line) if "of" in fields else ([], {})
    sample = Sample(offset, interval, gpus=gpus, problems=problems)
    if "ticks" not in fields:
        return CGROUP, _from_cgroup(sample, fields)
    sample = sample._replace(cpu_time=fields["ticks"] * _TICK)
    # By the last sample, only the wrapper is left.
    if "last" in fields:
        return PROCESSES, sample._replace(problems={MEM: _TOO_SHORT} if offset < 2 * SECOND else {})
    return PROCESSES, sample._replace(mem=fields.get("pss", 0) * KIB or None, mem_peak=fields.get("hwm", 0) * KIB)


def _fields(line: bytes) -> dict[str, float]:
    head = line[:_LONGEST_LINE].partition(b" gpus=")[0].decode("ascii", "replace").strip()
    return {key: float(value) for key, value in _FIELD.findall(head)}


def _from_cgroup(sample: Sample, fields: dict[str, int]) -> Sample:
    """The page cache is left out: it grows to the limit in any job that reads files, and gives way when need be."""
    cpu_time = fields["usec"] // 1000 if "usec" in fields else fields["nsec"] // 10**6 if "nsec" in fields else None
    own, shared = fields.get("total_rss", fields.get("anon")), fields.get("total_shmem", fields.get("shmem", 0))
    cache = fields.get("total_cache", fields.get("file", 0)) - shared + fields.get("slab_reclaimable", 0)
    mem = None if own is None or "last" in fields else own + shared
    return sample._replace(cpu_time=cpu_time, mem=mem, mem_peak=fields.get("peak"), cache=max(cache, 0))


def _gpus(fields: dict[str, int], line: bytes) -> tuple[list[samples.GpuSample], dict[str, str]]:
    if code := fields.get("smi"):
        return [], {GPU: samples.NO_NVIDIA_SMI if code == _NOT_FOUND else samples.NVIDIA_SMI_FAILED}
    printed = line[:_LONGEST_LINE].partition(b" gpus=")[2].decode("ascii", "replace")
    return samples.read_gpus(printed.split(";"), fields["of"])
