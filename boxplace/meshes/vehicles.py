"""The built-in vehicles. Each has white lamps and a grille in front, and red lamps behind.

Shapes are drawn in metres with x forward from the tail, y left of the middle and z up from the ground.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from boxplace.meshes.mesh import Material, Mesh

Profile = Sequence[tuple[float, float, float]]  # x, z and the half width there


def _mirrored(profile: Profile, material: Material) -> Mesh:
    return Mesh.solid([(x, side * half, z) for x, z, half in profile for side in (-1, 1)], material)


def _body(length: float, half: float, floor: float, tail: float, belt: float, nose: float) -> Mesh:
    end = half - 0.1
    ends = [(0.02, floor + 0.1, end), (0.02, tail, end), (length - 0.02, floor + 0.1, end), (length - 0.02, nose, end)]
    sills = [(0.35, floor, half), (length - 0.35, floor, half)]
    return _mirrored([*ends, *sills, (0.4, belt, half), (length * 0.72, belt, half)], Material.PAINT)


def _cabin(base: tuple[float, float], roof: tuple[float, float], belt: float, top: float, half: float) -> list[Mesh]:
    low, high, eave = half - 0.04, half - 0.2, top - 0.07
    parts = [
        _mirrored([*((x, belt - 0.05, low) for x in base), *((x, eave, high) for x in roof)], Material.GLASS),
        _mirrored([(x, z, high + out) for x in roof for z, out in ((eave, 0.02), (top, -0.08))], Material.PAINT),
    ]
    pillars = [(base[0], roof[0], 0.3), (base[1], roof[1], -0.12), (sum(roof) / 2, sum(roof) / 2, 0.1)]
    for foot, head, thickness in pillars:
        for side in (-1, 1):
            ends = [(foot, low, belt - 0.05), (head, high, eave + 0.02)]
            lean = -0.02 * np.sign(thickness)
            points = [
                (x + dx, side * (y + dy), z) for x, y, z in ends for dx in (lean, thickness) for dy in (-0.1, 0.02)
            ]
            parts.append(Mesh.solid(points, Material.PAINT))
    return parts


def _wheels(axles: Sequence[float], half: float, radius: float) -> list[Mesh]:
    ring = np.exp(2j * np.pi * np.arange(16) / 16)
    discs = [(radius, -0.25, 0.015, Material.RUBBER), (0.58 * radius, -0.1, 0.025, Material.METAL)]
    return [
        Mesh.solid(
            [(x + r * p.real, side * (half + y), radius + r * p.imag) for p in ring for y in (inner, outer)], kind
        )
        for x in axles
        for side in (-1, 1)
        for r, inner, outer, kind in discs
    ]


def _lamps(length: float, half: float, front_z: float, rear_z: float) -> list[Mesh]:
    nose, tail = (length - 0.2, length), (0.0, 0.2)
    parts = [
        Mesh.block(nose, (-0.42 * half, 0.42 * half), (front_z - 0.3, front_z - 0.02), Material.RUBBER),
        Mesh.block(tail, (-0.22, 0.22), (rear_z - 0.32, rear_z - 0.2), Material.METAL),
    ]
    for side in (-1, 1):
        across = (side * 0.5 * half, side * (half - 0.03))
        parts.append(Mesh.block(nose, across, (front_z - 0.2, front_z), Material.HEADLAMP))
        parts.append(Mesh.block(tail, across, (rear_z - 0.22, rear_z), Material.TAIL_LAMP))
    return parts


def _car(length: float, top: float, belt: float, base: tuple[float, float], roof: tuple[float, float]) -> list[Mesh]:
    half = 0.92
    return [
        _body(length, half, 0.22, belt - 0.06, belt, belt - 0.2),
        *_cabin(base, roof, belt, top, half),
        *_wheels((0.19 * length, 0.81 * length), half, 0.35 * belt),
        *_lamps(length, half, belt - 0.2, belt - 0.08),
    ]


def _lorry() -> list[Mesh]:
    return [
        Mesh.block((0.02, 6.48), (-1.05, 1.05), (0.4, 1.0), Material.RUBBER),
        Mesh.block((0.02, 4.5), (-1.17, 1.17), (1.0, 3.0), Material.PANEL),
        Mesh.block((4.6, 6.49), (-1.1, 1.1), (0.5, 1.55), Material.PAINT),
        *_cabin((4.65, 6.45), (4.65, 6.1), 1.55, 2.4, 1.1),
        *_wheels((1.3, 5.4), 1.12, 0.46),
        *_lamps(6.52, 1.14, 1.1, 0.98),
    ]


def _bus() -> list[Mesh]:
    return [
        Mesh.block((0.02, 10.48), (-1.25, 1.25), (0.35, 2.9), Material.PAINT),
        Mesh.block((0.6, 9.6), (-1.0, 1.0), (2.9, 3.1), Material.PANEL),
        Mesh.block((9.4, 10.5), (-1.15, 1.15), (1.25, 2.7), Material.GLASS),
        *(Mesh.block((x, x + 1.35), (-1.27, 1.27), (1.55, 2.55), Material.GLASS) for x in np.arange(1.2, 10, 1.55)),
        *_wheels((2.6, 8.4), 1.25, 0.5),
        *_lamps(10.5, 1.3, 0.95, 1.3),
    ]


@cache
def shapes() -> dict[str, list[Mesh]]:
    """The shapes of each class, at their natural size."""
    saloon = _car(4.6, 1.48, 0.96, (0.65, 3.45), (1.35, 2.7))
    hatchback = _car(4.1, 1.52, 0.98, (0.12, 3.1), (0.55, 2.35))
    estate = _car(4.7, 1.78, 1.14, (0.1, 3.45), (0.3, 2.85))
    bed = Mesh.block((0.3, 1.85), (-0.74, 0.74), (1.0, 1.21), Material.RUBBER)
    pickup = [*_car(5.4, 1.9, 1.2, (2.0, 4.05), (2.1, 3.5)), bed]
    parts = {"car": [saloon, hatchback, estate], "truck": [pickup, _lorry()], "bus": [_bus()]}
    return {name: [Mesh.join(shape) for shape in group] for name, group in parts.items()}
