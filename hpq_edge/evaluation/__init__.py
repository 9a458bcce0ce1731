"""Continual-learning benchmarks. Labels split the tasks and score them, and never reach a round."""
