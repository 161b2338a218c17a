"""`python -m keepsight`."""

from keepsight.commands.cli import main

if __name__ == "__main__":
    main()
