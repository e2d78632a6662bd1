import sys

from .tools.cli import main

if __name__ == "__main__":  # Worker processes import it too.
    sys.exit(main())
