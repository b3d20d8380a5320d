"""Synthetic cohorts and traits, with the truth about them."""

from distgen.data.simulation.cohorts import simulate_cohort, simulate_traits
from distgen.data.simulation.design import CohortDesign, TraitDesign
from distgen.data.simulation.traits import Simulation

__all__ = ["CohortDesign", "Simulation", "TraitDesign", "simulate_cohort", "simulate_traits"]
