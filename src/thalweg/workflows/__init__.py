"""What is done with estimators. Internal: `thalweg.save` and `load` are the public names."""
