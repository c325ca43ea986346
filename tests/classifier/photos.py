"""Made-up photos that any backbone can tell apart: each class is a pattern, under noise."""

import csv

import numpy as np

from tests.data.images import samples

SHOTS = {"cat": 4, "dog": 5, "Füchse 狐": 3}


def photo(label, number):
    pattern = np.random.RandomState(label).randint(2, size=(3, 4, 3)).repeat(12, 0).repeat(12, 1)
    noise = np.random.RandomState([label, number]).randint(60, size=(9, 12, 3)).repeat(4, 0).repeat(4, 1)
    return (190 * pattern + noise).astype(np.uint8)


def write_photos(folder, shots=SHOTS, first=0):
    for label, (name, count) in enumerate(shots.items()):
        for number in range(first, first + count):
            samples.write(folder / name / f"{number}.png", samples.png(photo(label, number)))
    return folder


def queries():
    """Blends of two classes, so that their probabilities are not saturated."""
    return [photo(label, 50) // 2 + photo((label + 1) % 3, 51) // 2 for label in range(3)] + [photo(1, 52)[:29]]


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))
