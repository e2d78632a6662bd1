"""Convolutions, as products of matrices whose rows and columns each span several dimensions."""
