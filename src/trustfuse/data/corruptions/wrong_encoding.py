import numpy as np

from trustfuse.data.corruption import Corruption


class WrongEncoding(Corruption):
    kinds = ("text",)
    rule = "Each word shows its UTF-8 bytes percent-encoded with probability {severity}."
    max_severity = 1

    def apply(self, view: str, severity: float, rng: np.random.Generator) -> str:
        def escaped(word: str) -> str:
            return "".join(f"%{byte:02X}" for byte in word.encode(errors="replace"))

        return " ".join(escaped(w) if rng.random() < severity else w for w in view.split(" "))
