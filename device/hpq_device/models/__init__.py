"""Runs a state folder's generations: the live one, older ones, and the bridge that stands in for retired ones."""
