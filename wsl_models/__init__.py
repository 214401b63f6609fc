"""Methods, metrics and the training loop, in plain PyTorch. No Ray and no MLflow."""
