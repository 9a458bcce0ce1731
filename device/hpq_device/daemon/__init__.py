"""The long-running process: its loop, each stream's pipeline, and the inbox through which commands write."""
