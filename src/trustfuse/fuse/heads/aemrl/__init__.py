"""Adaptive evidential multimodal representation learning (AEMRL)."""
