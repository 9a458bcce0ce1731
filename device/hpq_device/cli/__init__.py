"""The commands, one to a file, and the work that they share. Each imports its heavy parts only when it runs."""
