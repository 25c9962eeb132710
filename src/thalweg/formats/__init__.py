"""Readers of data files. Internal: `thalweg.read_libsvm` is the public name."""
