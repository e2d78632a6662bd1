"""Checked mode at run time: what `check` ops call, and the launch that explains their faults."""

import os


def is_requested() -> bool:
    return os.environ.get("GEMS_CHECK", "").strip().lower() not in ("", "0", "false", "no", "off")
