"""Loss functions and their gradients."""

# The values of the `reduction` argument.
NONE, MEAN, SUM = range(3)
