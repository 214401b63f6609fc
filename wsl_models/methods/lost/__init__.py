"""LOST (Siméoni et al. 2021), a baseline: the object grows from the patch that is like the fewest others."""
