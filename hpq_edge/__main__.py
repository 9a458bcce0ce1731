from hpq_edge.cli import main

main(prog_name="hpq-edge")
