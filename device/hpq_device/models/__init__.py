"""Runs the generations of a state folder, and retires the old ones behind a bridge."""
