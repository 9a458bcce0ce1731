"""`python -m hpq_edge`, which is the command."""

from hpq_edge.cli import main

main(prog_name="hpq-edge")
