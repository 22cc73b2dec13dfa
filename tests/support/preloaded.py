"""What the fork server loads once for every command."""

import gc
from importlib import import_module

from jobtracker.config.model import Config
from jobtracker.formats.keys import JobKeys

MODULES = "cli backends.kubernetes.backend formats.jobfile reconcile.command_passes service.jobs service.nodes"

for name in MODULES.split():
    import_module(f"jobtracker.{name}")
Config.model_rebuild()
JobKeys.model_rebuild()
gc.freeze()
