"""Everything that trains. `round.run_round` is the one way in; the four sub-folders hold a method to a file."""
