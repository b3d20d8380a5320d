"""Whole-process timings of distgen beside its peers. Run `python -m benchmarks --help`."""
