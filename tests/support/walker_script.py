"""`walker.py` as a script, which resumes from its own folder and has a helper process."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

assert not signal.pthread_sigmask(signal.SIG_BLOCK, []), "a signal is blocked, which it is not in a terminal"
x, seed, log = float(sys.argv[1]), int(sys.argv[2]), Path(os.environ["WALKER_LOG"])
checkpoint = Path(os.environ["PROTOSWEEP_OUT"], "checkpoint")
position, first = json.loads(checkpoint.read_text()) if checkpoint.exists() else (x, 0)
subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
for step in range(first, 12):
    with log.open("a") as file:
        print(x, seed, step, os.getpid(), file=file)
    time.sleep(float(os.environ["WALKER_PAUSE"]))
    position = math.sin(3 * position + seed) + step / 7
    print(f"score={position}")
    checkpoint.with_suffix(".new").write_text(json.dumps([position, step + 1]))
    checkpoint.with_suffix(".new").replace(checkpoint)
