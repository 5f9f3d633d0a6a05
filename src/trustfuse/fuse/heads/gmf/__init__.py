"""Geometry-based multimodal fusion (GMF): velocity fields, transport costs and gates."""
