"""The real tools, from the environment that `scripts/test --all` makes for them."""

import pytest

from scripts.cluster import slurm_clients

# Left to themselves, Dask and Parsl look for a route out and listen on every address. Here there is only loopback.
_ONLY_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Tools:
    def __init__(self, slurm, prefix=()):
        if not slurm_clients.is_provided():
            pytest.skip("Slurm's clients were not fetched; `scripts/test --all` does that")
        self.slurm, self.lab, self._prefix = slurm, slurm.lab, prefix
        self.lab.env["PATH"] = f"{slurm.links}:{slurm_clients.FOLDER}/bin:/usr/sbin:/usr/bin:/sbin:/bin"

    def run(self, *words, **options):
        return self.slurm.run([*self._prefix, *words], **options)

    def write(self, name, text):
        (self.slurm.folder / name).write_text(text)

    def python(self, program, *arguments):
        """Returns the lines that it has printed."""
        self.write("program.py", program)
        return self.run("python", "program.py", *arguments).out.splitlines()

    def states(self):
        return sorted(job["state"] for job in self.lab.json("history"))


@pytest.fixture
def tools(slurm):
    """On this machine, with no config and no daemon."""
    slurm.lab.config.write_text("")
    return Tools(slurm, _ONLY_LOOPBACK)


@pytest.fixture
def tools_on_cluster(science, slurm_on_cluster):
    folder = {"mount": slurm_clients.FOLDER, "source": {"hostPath": {"path": slurm_clients.FOLDER}}, "read_only": True}
    science.configure(volume={"clients": folder}, defaults={"volumes": ["torch", "shared", "clients"], "nodes": None})
    # The image has no entry for this uid.
    science.configure(profile={"any": {"pod": {"securityContext": {"runAsUser": 4321}}}})
    science.env["HOME"] = str(slurm_on_cluster.folder)
    science.daemon()
    return Tools(slurm_on_cluster)
