"""An agent's uplink under load: python -m tests.hub.busy_agent URL TOKEN WORKER DIRECTORY

Each build leaves a new PCH stale and then deletes it, so each is one incident that only its own
report can open. DIRECTORY/spooled lists those that reached the spool; DIRECTORY/enough ends them.
"""

import os
import sys
import time
from pathlib import Path

from pchwatch.hub_client.spool import Spool
from pchwatch.hub_client.uplink import Uplink
from pchwatch.protocol import codec, wire
from tests.hub.samples import stale, state
from tests.support.hub import link_settings

url, token, worker = sys.argv[1:4]
directory = Path(sys.argv[4])
add = Spool.add


def add_and_list(spool, reports):
    add(spool, reports)
    trees = [tree for each in reports for tree in codec.loads(wire.Report, each.body).trees]
    with (directory / "spooled").open("a") as listing:
        listing.writelines(f"{pch.path}\n" for tree in trees for pch in tree.pchs)


Spool.add = add_and_list
uplink = Uplink(link_settings(url, token, directory, rescan=1), controls=None)
uplink.start()
for build in range(wire.MAX_PCHS // 2):
    if not (directory / "enough").exists():
        uplink.publish(state(stale(path=f"/{os.getpid()}/{build}"), worker=worker))
        uplink.publish(state(worker=worker))
        time.sleep(0.05)
uplink.publish(state(worker=worker, lost_events=1))
time.sleep(600)
