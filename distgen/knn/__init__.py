"""The kernel neural network: MINQUE, its solvers, and prediction."""
