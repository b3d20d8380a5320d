"""Efficient score tests: of a fit's genetic terms, and of sets of variants."""
