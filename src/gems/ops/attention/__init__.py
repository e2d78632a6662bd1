"""Flash attention: one forward and one backward algorithm behind all of torch's back ends."""
