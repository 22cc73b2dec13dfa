"""The HTTP API and the page. Routes only translate; `service/` decides."""
