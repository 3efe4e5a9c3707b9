"""An ordinary Dask program.

muster run -n 2 --framework dask -- python primes.py
"""

from math import isqrt

from distributed import Client


def count_primes(start: int) -> int:
    numbers = range(max(start, 2), start + 10_000)
    return sum(all(n % d for d in range(2, isqrt(n) + 1)) for n in numbers)


if __name__ == "__main__":
    with Client() as client:
        counts = client.gather(client.map(count_primes, range(0, 200_000, 10_000)))
        print(f"{sum(counts)} primes below 200,000, on {len(client.nthreads())} workers")
