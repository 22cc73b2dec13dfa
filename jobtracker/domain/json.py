"""The type of a JSON object whose keys are not ours to list, such as a manifest or a job's result."""

from typing import Any

Json = dict[str, Any]
