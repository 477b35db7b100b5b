"""`python -m sphering`."""

from sphering.cli import main

main()
