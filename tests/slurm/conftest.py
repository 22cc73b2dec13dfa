from tests.slurm.listed import _recorded_home, ask, past, recorded  # noqa: F401
