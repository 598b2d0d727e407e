"""A real `pchwatch watch`, and ways to wait for what it sees."""

import re

from tests.support.processes import PCHWATCH, metric, pchwatch_json, wait_for


class Watch:
    def __init__(self, spawn, *args, launcher=(), **options):
        self.process = spawn(
            *launcher, PCHWATCH, "watch", "--metrics", "127.0.0.1:0", *args, **options
        )
        ready = wait_for(lambda: re.search(r"metrics at (\S+)", self.process.output), "the agent")
        self.url = ready[1]

    def metric(self, name, **labels):
        return metric(self.url, f"pchwatch_{name}", **labels)

    def wait_for_metric(self, name, value, **labels):
        wait_for(lambda: self.metric(name, **labels) == value, f"{name}{labels} to be {value}")

    def wait_for_verdict(self, verdict, count=1):
        self.wait_for_metric("pchs", count, verdict=verdict)

    def wait_for_sighting(self, pch):
        """The agent's report on the PCH that is on disk now, once that is no longer pending."""

        def report():
            written = pch.stat().st_ctime
            for each in status()["pchs"]:
                if each["path"] == str(pch) and each["checked_at"] > written:
                    return each["verdict"] != "pending" and each
            return None

        return wait_for(report, f"a sighting of {pch}")

    def logged(self, verdict):
        return re.findall(rf"^\S+ \w+ {verdict} (.*)", self.process.output, re.M)


def status():
    return pchwatch_json("status", "--history", 1000)[1]
