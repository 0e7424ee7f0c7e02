"""`tune`, `tunefleet` and `python -m tunefleet` all start here."""

from tunefleet.cli.app import main as main

if __name__ == "__main__":
    main()
