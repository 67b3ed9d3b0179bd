"""Fit from Parquet files, holding one batch of rows at a time. Needs pyarrow."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gdfast

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    for part in range(4):
        area, year = rng.uniform(30, 300, 50_000), rng.integers(1900, 2025, 50_000)
        price = 3000 * area + 500 * (year - 1900) + rng.normal(0, 20_000, 50_000)
        pq.write_table(
            pa.table({"area": area, "year": year, "price": price}), f"{folder}/{part}.pq"
        )

    def make_chunks():
        for path in sorted(Path(folder).glob("*.pq")):
            for batch in pq.ParquetFile(path).iter_batches(20_000):
                yield np.column_stack([batch["area"], batch["year"]]), batch["price"].to_numpy()

    print(gdfast.fit_chunks(make_chunks))
