"""Turns cameras, files and folders into frames. `readers` is the daemon's way in, and `finite` the commands'."""
