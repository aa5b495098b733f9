"""A gated cell's whole time loop as one GPU kernel, generated from its gate function."""
