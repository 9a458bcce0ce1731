"""Scenes: noticing shifts, knowing a scene again, and sampling it for the next round."""
