"""What pods use, where they do not sample themselves: fetched from a Prometheus, or by an exec."""
