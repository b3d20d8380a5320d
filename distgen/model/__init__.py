"""What every estimator shares: preprocessing, metrics and the saved format."""
