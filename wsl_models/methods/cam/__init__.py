"""The class activation map (Zhou et al. 2016), a baseline: a linear classifier's evidence at each patch."""
