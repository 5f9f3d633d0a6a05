"""The fusion heads: a package for each main method, and one for the baselines."""
