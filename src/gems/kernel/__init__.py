"""What ops are made from."""
