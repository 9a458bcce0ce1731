"""The state folder: its database, and what is kept in it beside the archive."""
