"""Real parts that the tests and the benchmarks share: media, the command, cameras, and faults."""
