"""TokenCut (Wang et al. 2022), a baseline: the object is one side of a normalised cut of the patches."""
