"""Prints the comparison of f32 with mixed precision, from the view of pipelines/precision.yaml.

    python benches/precision.py cache/views/precision

A run's error is the median over its snapshots. The shift is the mean under mixed less the mean under f32,
in units of the standard deviation between the seeds under f32.
"""

import sys
from pathlib import Path

import polars
from harness import print_table

ERRORS = ["bellman_mse", "value_mae_norm"]
SETTING = ["task", "noise", "algorithm"]


def main() -> None:
    scores = polars.read_parquet(Path(sys.argv[1]) / "scores/**/scores.parquet", hive_partitioning=True)
    # A null is an error that is not finite, and must not drop out of a median.
    runs = scores.group_by(*SETTING, "precision", "seed").agg(polars.col(ERRORS).fill_null(float("inf")).median())
    # In an unfinished study, a seed counts once it has run in both precisions.
    runs = runs.filter(polars.len().over(*SETTING, "seed") == 2)
    rows = []
    for (task, noise, algorithm), setting in runs.sort(SETTING).group_by(SETTING, maintain_order=True):
        f32, mixed = (setting.filter(polars.col("precision") == name) for name in ("f32", "mixed"))
        row = [task, f"{noise:g}", str(algorithm).upper(), len(f32)]
        for error in ERRORS:
            before, after = f32[error].to_numpy(), mixed[error].to_numpy()
            row += [f"{values.mean():.4g} ± {values.std(ddof=1):.2g}" for values in (before, after)]
            row.append(f"{(after.mean() - before.mean()) / before.std(ddof=1):+.2f}")
        rows.append(row)
    columns = ["Bellman error, f32", "mixed", "shift", "value error, f32", "mixed", "shift"]
    print_table([*SETTING, "seeds", *columns], rows)
    print("Runs with a diverged snapshot:", scores.filter("diverged").n_unique([*SETTING, "precision", "seed"]))


if __name__ == "__main__":
    main()
