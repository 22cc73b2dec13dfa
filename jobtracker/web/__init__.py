"""The HTTP API and the web page. Routes only translate; the desk decides."""
