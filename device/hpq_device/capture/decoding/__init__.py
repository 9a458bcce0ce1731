"""Opens each kind of source and decodes it. For the daemon, this runs in a process of its own for each stream."""
