"""Source files to WebDataset shards, and back. No torch and no Ray."""
