"""Pure detectors: they take a stream's observations and return findings, and touch no database, model or clock."""
