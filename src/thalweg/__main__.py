"""`python -m thalweg`."""

from thalweg.cli._app import main

main()
