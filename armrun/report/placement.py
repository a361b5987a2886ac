"""Says what a network really runs on."""

from typing import Any

from armrun.backends.base import Backend
from armrun.network import Network
from armrun.planner.placement import Fallback

ARM_ISAS = ("neon", "dotprod", "i8mm")


def backend_text(name: str, level: str) -> str:
    """Nothing is called NEON that is not."""
    return f"{'cpu' if name == 'neon' and level not in ARM_ISAS else name} ({level})"


def used_backends(network: Network) -> list[Backend]:
    fallen = {fallback.backend for fallback in network.fallbacks}
    return network.backends[:1] + [each for each in network.backends[1:] if each.name in fallen]


def placement_notes(network: Network) -> list[str]:
    """A line for the backends, and one for each reason to fall back."""
    used = " and ".join(backend_text(each.name, each.level) for each in used_backends(network))
    groups: dict[tuple[str, ...], list[Fallback]] = {}
    for each in network.fallbacks:
        groups.setdefault((each.refused_by, each.backend, each.reason), []).append(each)
    return [f"{network.outline.name} runs on {used}"] + [
        f"{first} (and so do {len(more)} more)" if more else str(first)
        for first, *more in groups.values()
    ]


def placement_document(network: Network) -> dict[str, Any]:
    return {
        "model": network.outline.name,
        "backends": [{"name": each.name, "level": each.level} for each in used_backends(network)],
        "exact": network.options.exact,
        "precision": network.options.precision,
        "fallbacks": [vars(x) | {"layer": x.layer and x.layer.index} for x in network.fallbacks],
    }
