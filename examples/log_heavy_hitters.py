"""Find who floods a web server: the last ten minutes' busiest clients, with true bounds."""

import numpy as np

import tamis

random = np.random.default_rng(0)
clients = tamis.FrequentItems(memory="64KiB", window="10m")

for minute in range(60):
    addresses = [f"10.0.{host // 256}.{host % 256}" for host in random.zipf(1.1, 5000) % 60_000]
    if minute >= 55:
        addresses += ["203.0.113.9"] * 2000
    clients.update(addresses, time=1_700_000_000 + 60 * minute)

print(f"{clients.rows:,} requests in {clients.nbytes:,} bytes")
for row in clients.top(3).to_pylist():
    print(f"{row['item']:>12} made {row['lower']:,} to {row['upper']:,} requests")
