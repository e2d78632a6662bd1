"""`gems tune --defaults`: measures where gems beats stock torch on this machine, and writes that as rules.

`probes` are small torch programs on shapes from `draws`. `calls` times each aten call that a probe makes,
`sweep` shares out the time, `fitting` finds the regions that win, and `files` writes them.
"""
