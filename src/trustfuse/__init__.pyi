from trustfuse.core.errors import UserError
from trustfuse.inference.classifier import Classifier
from trustfuse.inference.predictor import Predictor, load
from trustfuse.pipeline.arrays import Arrays, load_latents

__all__ = ["Arrays", "Classifier", "Predictor", "UserError", "load", "load_latents"]
