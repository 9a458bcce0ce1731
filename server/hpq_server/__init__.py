"""The HTTP server, and the `daemon` command that runs it beside the device."""
