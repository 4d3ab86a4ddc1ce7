"""Networks that users trained in PyTorch or scikit-learn, as ours."""
