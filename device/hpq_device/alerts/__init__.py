"""Events about what a stream shows: watches that start and stop, and novel moments."""
