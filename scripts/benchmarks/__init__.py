"""The rows of scripts/bench. docs/performance.md describes the method."""
