"""One model's latency as a share of another's: `python -m benchmarks.latency SAMPLES MODEL OTHER`."""

import statistics
import sys
import time

import graphq
from graphq.runtime import open_session
from graphq.runtime.samples import read_samples

SECONDS = 6


def seconds(session, feed):
    start = time.process_time()
    session.run(feed)
    return time.process_time() - start


if __name__ == "__main__":
    models = [graphq.load(path) for path in sys.argv[2:4]]
    feeds = read_samples(sys.argv[1], models[0])
    first, second = (open_session(model, threads=1) for model in models)
    ratios, deadline = [], time.process_time() + SECONDS
    while time.process_time() < deadline:  # in turn, which cancels the machine's drift
        feed = feeds[len(ratios) % len(feeds)]
        # Each goes first once, since that run finds the sample cold.
        a, b, c, d = (seconds(session, feed) for session in (first, second, second, first))
        ratios.append((a + d) / (b + c))
    print(f"{statistics.median(ratios):.2f}")
