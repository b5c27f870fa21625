"""`python -m gnnfast`, which is also what `torchrun -m gnnfast` starts."""

from .demos.cli import main

main()
