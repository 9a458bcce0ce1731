"""Rounds as the device sees them: when one is due, its child process, and storing its result."""
