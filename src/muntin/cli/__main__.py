"""`python -m muntin.cli`."""

import sys

from muntin.cli import main

if __name__ == "__main__":
    sys.exit(main())
