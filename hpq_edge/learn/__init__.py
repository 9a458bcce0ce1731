"""Everything that trains. Start at `round.run_round`, which is the one way in.

The folders `objectives`, `quantizers`, `selections` and `strategies` hold the methods that a user chooses between,
one to a file.
"""
