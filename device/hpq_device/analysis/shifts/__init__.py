"""Notices when a stream leaves its scene, and knows an earlier scene again. `detector` is the way in."""
