"""The site's settings. `files` finds and parses the TOML cheaply; `model` checks all of it."""
