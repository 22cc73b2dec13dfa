"""Every request that a user can make of a store, with JSON in and out.

The command line, the HTTP API and the Python API all come here. `client` has the same methods over HTTP.
"""
