"""The archive: every frame's code, packed into blocks, with a thumbnail for each moment."""
