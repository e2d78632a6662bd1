"""Arrays without data: shapes, strides, layouts and dtypes, under torch's rules.

It imports no other package of gems.
"""
