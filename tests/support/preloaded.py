"""What the fork server loads once for every command."""

import gc
from importlib import import_module

from jobtracker.config.model import Config
from jobtracker.formats.keys import JobKeys

for (
    name
) in "cli backends.kubernetes.backend service.nodes reconcile.command_passes formats.jobfile client.http".split():
    import_module(f"jobtracker.{name}")
Config.model_rebuild()
JobKeys.model_rebuild()
gc.freeze()
