"""Markov chains: the samplers, the driver that runs them, and annealing."""
