"""The kernels of the gated delta rule (Yang, Kautz and Hatamizadeh, "Gated Delta Networks", 2024).

Each head has a state S of (key size, value size). A token decays it, corrects what it holds for the token's
key, and reads it:

    S *= exp(g);  u = beta * (v - k @ S);  S += outer(k, u);  out = q @ S

No column of S depends on another, so programs may share out the values' columns.
"""
