"""Experiments on real data. Run one with `python -m experiments.<name> --help`."""
