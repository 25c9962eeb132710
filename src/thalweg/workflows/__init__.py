"""What is done with estimators. Import the public names from `thalweg`."""
