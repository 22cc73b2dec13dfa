"""What jobs really use: samples, the series and totals that they add up to, and what follows from those.

Commands that only read, and the local supervisor, import these modules. So those that they need have no dataclasses.
"""
