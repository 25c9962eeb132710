"""Models as functions of a flat weight vector. Internal."""
