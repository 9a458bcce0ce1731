"""The rows of benchmarks/run_speed.py, a file for each kind of work."""
