import numpy as np

from trustfuse.data.corruption import Corruption

_LINES = (
    "This content is not available in your region.",
    "Please sign in to continue reading.",
    "We use cookies to improve your experience on our site.",
    "An error occurred while loading this page. Please try again later.",
    "No description has been provided for this item.",
    "Click here to subscribe to our newsletter.",
    "This message was sent from my phone.",
    "All rights reserved. See our terms and conditions for details.",
)


class Boilerplate(Corruption):
    """A fluent sentence that says nothing of the row, as a scraper or a form may leave."""

    kinds = ("text",)
    rule = "The whole text becomes one of eight stock lines with probability {severity}."
    max_severity = 1

    def apply(self, view: str, severity: float, rng: np.random.Generator) -> str:
        return _LINES[rng.integers(len(_LINES))] if rng.random() < severity else view
