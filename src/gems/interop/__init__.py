"""Every private interface of torch and Triton, so that a new release of either is met in one place.

`torch_internals` imports only `runtime`, and `triton_builtins` no other package. `triton_backend` joins
`compiler` and `language` to Triton, and so stands above them.
"""
