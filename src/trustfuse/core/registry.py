"""Finding a head, encoder, dataset, corruption or protocol by its name."""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from trustfuse.core.errors import UserError, suggestion

T = TypeVar("T")


@dataclass(frozen=True)
class Registry(Generic[T]):
    """Each module of `package` defines one subclass of `base`, and is named after its file.

    `ogm_ge.py` is `ogm-ge`; a file whose name starts with `_` is not listed. A user's own
    class is named by import path, as `my_module.MyClass`.
    """

    noun: str
    package: str
    base: str
    """The base class's import path, so that listing names imports nothing heavy."""
    others: Mapping[str, str] = field(default_factory=dict)
    """The modules, by name, of those that lie outside `package`."""

    def names(self) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self.package).__path__)
        files = (m.name.replace("_", "-") for m in modules if not m.name.startswith("_"))
        return sorted([*files, *self.others])

    def module(self, name: str) -> str:
        """The module that defines `name`, without importing it."""
        if "." in name:
            return name.rpartition(".")[0]
        if name not in self.names():
            raise UserError(f"There is no {self.noun} '{name}'. {suggestion(name, self.names())}")
        return self.others.get(name, f"{self.package}.{name.replace('-', '_')}")

    def load(self, name: str) -> type[T]:
        base = pkgutil.resolve_name(self.base)
        if "." not in name:
            module = importlib.import_module(self.module(name))
            (found,) = {
                member
                for member in vars(module).values()
                if isinstance(member, type)
                and issubclass(member, base)
                and member.__module__ == module.__name__
            }
            return found
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"The {self.noun} '{name}' cannot be imported ({error}). Name it as module.Class, "
                "with the module in the project's folder or installed."
            ) from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(f"The {self.noun} '{name}' must be a subclass of {self.base}.")
        return found
