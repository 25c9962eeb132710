"""Thalweg's speed and memory, as ratios to its peers in one run."""
