"""`python -m popscale`."""

from popscale.cli import main

if __name__ == "__main__":
    main()
