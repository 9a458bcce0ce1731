"""Turns torch models into ONNX bundles, and runs the jobs that make generations.

`shipping.ship` exports a model. `jobs.run_job` runs a job in this process, and `trainer` in a process of its own.
"""
