#!/usr/bin/env python3
"""bench.py FOLDER PROGRAM...: the three builds take turns, and each one's best time counts."""

import subprocess
import sys
import time

BUILDS, TURNS, ROUNDS = ["none", "hand", "icpatch"], 21, 3000


def seconds(folder: str, build: str, program: str) -> float:
    start = time.perf_counter()
    command = [f"{folder}/vm-{build}", program, str(ROUNDS)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


print(f"{'program':10}{'none':>9}{'hand':>9}{'icpatch':>9}{'/ none':>9}{'/ hand':>9}")
for program in sys.argv[2:]:
    turns = [[seconds(sys.argv[1], build, program) for build in BUILDS] for _ in range(TURNS)]
    none, hand, ours = best = [min(times) for times in zip(*turns)]
    times = "".join(f"{each * 1000:7.0f}ms" for each in best)
    print(f"{program:10}{times}{ours / none:9.2f}{ours / hand:9.2f}", flush=True)
