"""The `gems` command line. It may import any other package."""
