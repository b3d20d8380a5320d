"""Wait until a Ray cluster has COUNT nodes with cores, since distgen refuses a cluster that is too small."""

import argparse
import logging
import sys
import time

import ray

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("--seconds", type=float, default=1200, help="how long to wait")
options = parser.parse_args()

deadline = time.monotonic() + options.seconds
ray.init("auto", logging_level=logging.ERROR)
while (found := sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())) < options.count:
    if time.monotonic() > deadline:
        sys.exit(f"Only {found} of {options.count} nodes came up in {options.seconds:g} s. See `ray status`.")
    time.sleep(1)
