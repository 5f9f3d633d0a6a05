"""Rewrites that make a frozen model faster and leave its features as they were."""
