"""log Z and the likelihood, exact or estimated."""
