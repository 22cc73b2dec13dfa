"""A throw-away Kubernetes cluster made of the real programs, for the tests, the chaos run and the benchmarks."""
