"""What every route stands on: how one is declared and described, who may ask, and the limits on requests."""
