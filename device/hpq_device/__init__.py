"""The device: streams, scenes, the state folder, rounds, and the daemon that joins them."""
