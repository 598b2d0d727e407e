"""The deep check for GCC: its macros, since two compiles never give the same bytes."""

import os

from pchwatch import toolchain
from pchwatch.builds.arguments import for_another_source, for_preprocessing
from pchwatch.caches import ccache
from pchwatch.deep.bench import Bench, Inconclusive
from pchwatch.evidence import DeepOutcome, DeepResult, Difference
from pchwatch.formats.gcc import GccPch


def compare(bench: Bench, served: GccPch) -> DeepResult:
    try:
        recorded = _macros_of(bench, "served", bench.sighting.step.pch, served.language)
    except Inconclusive:
        now = toolchain.identity_now(bench.sighting.tree.root, bench.compiler, served.language)
        if now in (None, served.identity) or bench.toolchain.depends_on_path:
            raise
        change = Difference(bench.compiler, "compiler", served.identity, now)
        return DeepResult("differs", differences=(change,))
    actual = bench.macros(for_preprocessing(bench.arguments))
    names = {name for name, _ in recorded.items() ^ actual.items()}
    if names:
        # A second opinion, by the same road that the served PCH's macros took.
        fresh = os.path.join(bench.scratch, "fresh.gch")
        bench.must_run([*bench.arguments, "-o", fresh])
        again = _macros_of(bench, "again", fresh, served.language)
        names = {name for name in names if again.get(name) == actual.get(name)}
    differences = bench.macro_differences(names, recorded, actual)
    if not bench.sighting.evidence.differences and any(d.input is None for d in differences):
        raise Inconclusive("it was built with macros that its command does not show")
    outcome: DeepOutcome = "differs" if names else "same"
    return DeepResult(outcome, None, bool(names), differences, _may_be_keyed_by_old_pch(bench))


def _may_be_keyed_by_old_pch(bench: Bench) -> bool:
    """CMake has the PCH's own command `-include` its header. If the old .gch is still there, ccache
    hashes that in place of the header's text, and may serve any PCH that once followed it.
    """
    tree, step = bench.sighting.tree, bench.sighting.step
    return not ccache.is_blind_to(step.pch, bench.command) and not tree.is_first_build(step)


def _macros_of(bench: Bench, name: str, pch: str, language: str) -> dict[str, str]:
    # There is no such header, so GCC fails if it refuses the PCH instead of falling back.
    os.symlink(pch, os.path.join(bench.scratch, f"{name}.h.gch"))
    source = bench.write(name, f'#include "{name}.h"\n')
    flags = for_another_source(bench.arguments)
    return bench.macros([*flags, "-fpch-preprocess", "-x", language, source])
