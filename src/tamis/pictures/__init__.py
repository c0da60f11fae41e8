"""Pictures of results, drawn from the plain values of `result()`.

Each job's module describes a `View`. `markup` makes HTML of it, and `figures` a Matplotlib figure.
"""
