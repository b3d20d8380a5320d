"""Kernel definitions and the operators that hold them."""
