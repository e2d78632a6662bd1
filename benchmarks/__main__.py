import os
import sys

if __name__ == "__main__":
    # torch's profiler, which measures peak memory, would log into the table. It reads this at import.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    from .cli import main

    sys.exit(main())
