"""Regularisation paths under l1: one problem at many values of C, which share their passes over X.

_following.py  working sets, and the proofs of a stack of values at a time
_kernels.py    the compiled steps on a working set
"""
