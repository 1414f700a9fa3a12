"""`python -m pdlib`."""

from pdlib.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
