"""The `_foreach_` ops, which do the same to each tensor of a list."""
