"""`widelimit example`: a made-up table of house sales, and made-up runs of a classifier."""

import csv
import math
import os
import random
import shlex
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

_SALES, _TICKETS = 400, 600
_TOPICS = ("billing", "delivery", "refund")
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
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where to write the files.")] = Path(),
) -> None:
    """Write a small made-up table to fit, rows to predict, and saved runs to compare."""
    rng = random.Random(0)
    days = sorted(int(1095 * rng.random()) for _ in range(_SALES))
    train, new = folder / "houses.csv", folder / "new-houses.csv"
    tables: dict[Path, list[Any]] = {
        train: [_HEADER, *(_sale(rng, number, day) for number, day in enumerate(days, 1))],
        new: [_HEADER[:-1], *_NEW_ROWS],
    }
    for path in filter(os.path.lexists, tables):
        raise ValueError(f"{path} exists already; remove it, or name another folder.")
    runs = folder / "saved-runs"  # Apart, since new-*.csv would match new-houses.csv.
    if fresh := not os.path.lexists(runs):
        tables |= {runs / f"{name}.csv": rows for name, rows in _saved_runs(rng).items()}
    for path, rows in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    print(
        f"Wrote {_SALES} made-up sales to {train}, and {len(_NEW_ROWS)} houses to price to {new}. Next:",
        f"  widelimit fit {shlex.quote(str(train))} --target price --output houses.model",
        f"  widelimit predict houses.model {shlex.quote(str(new))}",
        sep="\n",
    )
    if not fresh:
        print(f"Left {runs} as it is, and wrote no runs.")
        return
    print(
        f"Wrote made-up runs of a classifier to {runs}. In that folder, try:",
        "  widelimit stability run-*.csv",
        "  widelimit compare --a old-*.csv --b new-*.csv --truth labels.csv",
        "  widelimit changes --runs old-*.csv --new new.csv",
        sep="\n",
    )


def _saved_runs(rng: random.Random) -> dict[str, list[Any]]:
    """The old recipe takes some refunds for billing, and the new one does not. run-4 has hardly learnt."""
    truth = [
        (f"T-{row + 1:03}", rng.choice(_TOPICS), rng.choice(["email", "chat"])) for row in range(_TICKETS)
    ]
    usual = [[3 * (it == topic) + rng.gauss(0, 1) for it in _TOPICS] for _, topic, _ in truth]
    tables: dict[str, list[Any]] = {"labels": [("id", "label", "channel"), *truth]}
    for name in [
        *(f"{recipe}-{seed}" for recipe in ("old", "new", "run") for seed in (1, 2, 3)),
        "new",
        "run-4",
    ]:
        tables[name] = [["id", *_TOPICS]]
        for row, ((ticket, topic, channel), logits) in enumerate(zip(truth, usual, strict=True)):
            noise, learnt = 0.6 if channel == "chat" else 0.35, 0.2 if name == "run-4" else 1
            odds = [math.exp(learnt * it + rng.gauss(0, noise)) for it in logits]
            odds[0] *= 400 if name.startswith("old") and topic == "refund" and row % 10 == 0 else 1
            tables[name].append([ticket, *(f"{it / sum(odds):.5g}" for it in odds)])
    return tables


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
