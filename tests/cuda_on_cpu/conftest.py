"""The imitation cannot be switched off, so test_command.py runs imitated/ in a process of its own.

By hand: `gems run --cuda-on-cpu -m pytest tests/cuda_on_cpu/imitated`.
"""

import os

collect_ignore = [] if os.environ.get("GEMS_CUDA_ON_CPU") == "1" else ["imitated"]
