"""`python -m modhost`."""

from modhost._cli import main

main(prog_name="modhost")
