"""The `_foreach_` ops and the fused optimisers, which do the same to each tensor of a list."""
