"""`widelimit example`: a made-up table of house sales."""

import csv
import math
import os
import random
import shlex
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

_SALES = 400
_HEADER = ["id", "sold", "district", "area", "age", "garden", "price"]
# Each district's price per square metre, and how common its sales are.
_DISTRICTS = {"Old Town": (5200, 3), "Riverside": (4300, 4), "Northfield": (3100, 5), "Mill Lane": (2600, 2)}
_NEW_ROWS = [
    ["N-1", "2024-09-12", "Riverside", 85, 20, "yes"],
    ["N-2", "2024-10-03", "Old Town", 140, 90, "no"],
    ["N-3", "2024-10-21", "Northfield", 110, "", "yes"],
    ["N-4", "2024-11-05", "Harbour", 85, 20, "yes"],
    ["N-5", "2024-11-18", "Mill Lane", 350, 5, "yes"],
]


def example(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where to write the two files.")] = Path(),
) -> None:
    """Write a small made-up table to fit, and rows to predict."""
    rng = random.Random(0)
    days = sorted(int(1095 * rng.random()) for _ in range(_SALES))
    train, new = folder / "houses.csv", folder / "new-houses.csv"
    tables: dict[Path, list[Any]] = {
        train: [_HEADER, *(_sale(rng, number, day) for number, day in enumerate(days, 1))],
        new: [_HEADER[:-1], *_NEW_ROWS],
    }
    for path in filter(os.path.lexists, tables):
        raise ValueError(f"{path} exists already; remove it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, rows in tables.items():
        with path.open("x", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    print(
        f"Wrote {_SALES} made-up sales to {train}, and {len(_NEW_ROWS)} houses to price to {new}. Next:",
        f"  widelimit fit {shlex.quote(str(train))} --target price --output houses.model",
        f"  widelimit predict houses.model {shlex.quote(str(new))}",
        sep="\n",
    )


def _sale(rng: random.Random, number: int, day: int) -> list[object]:
    """Prices rise with time, dip for middle-aged houses, and scatter by 7%, so dear houses scatter more."""
    district = rng.choices(list(_DISTRICTS), [share for _, share in _DISTRICTS.values()])[0]
    area, age = round(rng.lognormvariate(4.55, 0.35)), int(rng.triangular(0, 120, 15))
    garden = rng.random() < area / 200
    price = _DISTRICTS[district][0] * 100 * (area / 100) ** 0.85 * 1.04 ** (day / 365) * (1 + 0.08 * garden)
    price *= (1 - 0.2 * math.exp(-(((age - 45) / 30) ** 2))) * rng.lognormvariate(0, 0.07)
    sold, known_age = date(2022, 1, 1) + timedelta(day), "" if rng.random() < 0.04 else age
    return [
        f"H-{number:04}",
        sold,
        district,
        area,
        known_age,
        "yes" if garden else "no",
        int(round(price, -2)),
    ]
