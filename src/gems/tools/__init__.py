"""The `gems` command line."""
