"""Slurm's habits and accounting for Kubernetes.

The command line is the supported interface. Every module under this package is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
