"""`python -m benchmarks [NAME...]`"""

import os
import platform
import sys
from importlib import import_module

NAMES = ("check", "run", "audit", "misses", "invalidate", "watch", "doctor", "triage", "hub")

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark {min(unknown)}; there are: {', '.join(NAMES)}")
chosen, sys.argv[1:] = sys.argv[1:] or NAMES, []
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in chosen:
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main()
