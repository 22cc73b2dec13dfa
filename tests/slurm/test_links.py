import os
import subprocess
import sys
from pathlib import Path

from jobtracker.slurm import COMMANDS


def test_the_links_are_the_commands(lab):
    folder = lab.folder / "new/bin"
    assert f"{folder} is not on your PATH" in lab.run("slurm", "link", "new/bin").err
    assert sorted(os.listdir(folder)) == sorted(COMMANDS)
    assert lab.run("slurm", "link", folder, env={"PATH": str(folder)}).err == ""
    done = subprocess.run([folder / "scontrol", "show", "hostnames", "n[1-2]"], env=lab.env, capture_output=True)
    assert done.stdout == b"n1\nn2\n"


def test_a_real_slurm_is_never_replaced_and_is_named_if_it_comes_first(lab):
    real = lab.folder / "real"
    real.mkdir()
    lab.write("real/squeue", "#!/bin/sh\n").chmod(0o755)
    assert "already has squeue" in lab.run("slurm", "link", real, code=2).err
    assert os.listdir(real) == ["squeue"]
    done = lab.run("slurm", "link", "bin", env={"PATH": f"{real}:{lab.folder}/bin"})
    assert f"{real}/squeue comes first" in done.err


def test_installing_the_package_makes_no_link():
    assert not set(COMMANDS) & set(os.listdir(Path(sys.executable).parent))
