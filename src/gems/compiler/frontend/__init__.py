"""Where stock Triton meets this back end. Every use of Triton's private API on a CPU is in here."""
