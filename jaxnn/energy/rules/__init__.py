"""Learning rules, each an objective for `fit`."""
