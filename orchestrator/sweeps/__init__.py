"""Sweeps on Ray Tune: a space of settings, a record of its trials, and their table."""
