"""Reading how a model's layers connect, with torch.fx."""

import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_ADDS = (operator.add, operator.iadd, torch.add)


class _Tracer(fx.Tracer):
    """While it traces, torch sends every module of the process through it. Those that other
    threads are running must pass untouched."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.get_ident() != self._thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_layer = isinstance(m, nn.Conv2d | nn.BatchNorm2d)
        return is_layer or super().is_leaf_module(m, module_qualified_name)


def traced_parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, fx.GraphModule]]:
    """The largest parts inside `module` that hold a BatchNorm and map one tensor by one graph."""
    for name, part in module.named_children():
        if not any(isinstance(inner, nn.BatchNorm2d) for inner in list(part.modules())[1:]):
            continue
        if (graph := _graph_of(part)) is None:
            yield from traced_parts(part, f"{prefix}{name}.")
        else:
            yield prefix + name, fx.GraphModule(part, graph)


def _graph_of(part: nn.Module) -> fx.Graph | None:
    if len(inspect.signature(part.forward).parameters) != 1:
        return None
    try:
        return _Tracer().trace(part)
    except Exception:  # Its Python code looks at the values, which can fail in any way.
        return None


def values_in(part: fx.GraphModule, given: Tensor) -> dict[fx.Node, Tensor]:
    interpreter = fx.Interpreter(part, garbage_collect_values=False)
    interpreter.run(given)
    return {node: value for node, value in interpreter.env.items() if isinstance(value, Tensor)}


def layer_at(node: fx.Node) -> nn.Module | None:
    owner = node.graph.owning_module
    return owner.get_submodule(str(node.target)) if owner and node.op == "call_module" else None


def sole_reader(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def put(layer: nn.Module, at: fx.Node, *inputs: fx.Node) -> None:
    """Make the node call this layer."""
    assert at.graph.owning_module is not None
    at.graph.owning_module.add_module(name := f"optimised_{at.name}", layer)
    at.op, at.target, at.args, at.kwargs = "call_module", name, inputs, {}


def convert(node: fx.Node, layer: nn.Module, readers: list[fx.Node]) -> None:
    """Make these readers of the node see it through this layer."""
    with node.graph.inserting_after(node):
        between = node.graph.call_function(operator.pos, (node,))
    put(layer, between, node)
    for reader in readers:
        reader.replace_input_with(node, between)


def fold_batch_norms(part: fx.GraphModule) -> None:
    """Also drops the layers that do nothing at inference, which would hide who reads what."""
    for node in list(part.graph.nodes):
        norm, sources = layer_at(node), node.all_input_nodes
        if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None:
            (source,) = sources
            if type(conv := layer_at(source)) is nn.Conv2d and sole_reader(source):
                put(fuse_conv_bn_eval(conv, norm), source, *source.all_input_nodes)
                # timm's BatchNormAct2d carries its activation inside.
                put(getattr(norm, "act", nn.Identity()), node, source)
        if isinstance(layer_at(node), nn.Identity | nn.Dropout):
            node.replace_all_uses_with(sources[0])
            part.graph.erase_node(node)


@dataclass(frozen=True, eq=False)
class Step:
    """A convolution, with the sum and the ReLU that follow it, if any."""

    conv: nn.Conv2d
    source: fx.Node
    addend: fx.Node | None
    relu: bool
    nodes: tuple[fx.Node, ...]
    overwrites: bool
    """Whether nothing needs the addend afterwards, so that the result may take its place."""

    @property
    def result(self) -> fx.Node:
        return self.nodes[-1]

    def compute_by(self, layer: nn.Module) -> None:
        put(layer, self.result, self.source, *filter(None, [self.addend]))
        for node in reversed(self.nodes[:-1]):
            node.graph.erase_node(node)


def steps_of(part: fx.GraphModule, shape_of: Callable[[fx.Node], object]) -> list[Step]:
    order = {node: place for place, node in enumerate(part.graph.nodes)}
    steps: list[Step] = []
    taken: set[fx.Node] = set()
    for node in order:
        conv = layer_at(node)
        if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros":
            continue
        if isinstance(conv.padding, str):
            continue
        nodes, addend, after = [node], None, sole_reader(node)
        if after and after not in taken and after.target in _ADDS and not after.kwargs:
            others = [other for other in after.all_input_nodes if other is not node]
            if others and shape_of(others[0]) == shape_of(node):
                nodes, addend, after = [node, after], others[0], sole_reader(after)
        if relu := bool(after and type(layer_at(after)) is nn.ReLU):
            nodes += filter(None, [after])
        taken.update(nodes)
        source = node.all_input_nodes[0]
        steps.append(Step(conv, source, addend, relu, tuple(nodes), False))
    # A step reads its inputs where its last node stood, and makes a tensor that is no one's view.
    runs_at = order | {node: order[step.result] for step in steps for node in step.nodes}
    own = {step.result for step in steps}
    return [
        replace(step, overwrites=True)
        if step.addend in own
        and step.addend is not step.source
        and all(u in taken and runs_at[u] <= order[step.result] for u in step.addend.users)
        else step
        for step in sorted(steps, key=lambda step: order[step.result])
    ]
