"""Strategies against forgetting, one to a file. They combine freely."""
