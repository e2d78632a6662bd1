"""What ops are made from. docs/adding-an-op.md shows how the pieces fit."""
