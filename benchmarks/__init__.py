"""Timings of wslab beside plain baselines. They are run by hand, and are never tests."""
