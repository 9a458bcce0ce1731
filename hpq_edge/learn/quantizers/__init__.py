"""Product quantizers, one geometry to a file."""
