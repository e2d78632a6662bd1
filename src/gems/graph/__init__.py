"""The `torch.compile` back end: a graph's plan is its ops' plans, fused and joined.

A graph goes through `patterns` and `freezing`, which rewrite it; `lowering`, which runs each op's planner;
`fusion`; and `scheduling`. It imports `quant` and the packages below that.
"""
