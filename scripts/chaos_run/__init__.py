"""The parts of scripts/chaos: its jobs, the requests about them, and the judging of what came of them."""
