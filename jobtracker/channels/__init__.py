"""The kinds of `Channel`: a WebSocket, a process on this machine, and a TCP connection."""
