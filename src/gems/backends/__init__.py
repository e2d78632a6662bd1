"""Vendors: what each can do, how it is found, and how its kernels are tiled and launched."""
