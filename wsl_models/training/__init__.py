"""The one training loop, its batches, state and checkpoints."""
