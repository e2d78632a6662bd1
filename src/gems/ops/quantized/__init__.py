"""Products with weights of eight or four bits."""
