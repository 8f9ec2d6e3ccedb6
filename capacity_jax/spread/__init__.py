"""The default mark: keyed Gaussian *coins* added to every weight, and read against the owner's clean copy.

It needs no code, data or training, and no JAX.
"""
