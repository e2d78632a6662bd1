"""The warning that users may want to filter. Light to import."""


class KernelWarning(RuntimeWarning):
    """A kernel could not be built, so torch serves the call."""
