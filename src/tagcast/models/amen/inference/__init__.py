"""The forward pass of the trained network, in NumPy and numba.

torch takes a second to import and several microseconds for each operation, which is too slow for
one draft. Tests compare this package with the torch network and with the paper's equations.
"""
