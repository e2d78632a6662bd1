"""`triton.language.extra.libdevice` on a CPU, and the formulas that other vendors borrow from it."""
