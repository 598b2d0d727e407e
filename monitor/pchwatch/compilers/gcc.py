"""The deep check for GCC: its macros, since two compiles never give the same bytes."""

import os

from pchwatch.builds import toolchain
from pchwatch.caches import ccache
from pchwatch.compilers.gnu_flags import for_another_source, for_preprocessing
from pchwatch.compilers.sandbox import Inconclusive, Sandbox
from pchwatch.formats.gcc import GccPch
from pchwatch.model.evidence import DeepOutcome, DeepResult, Difference


def compare(sandbox: Sandbox, served: GccPch) -> DeepResult:
    try:
        recorded = _macros_of(sandbox, "served", sandbox.observation.step.output, served.language)
    except Inconclusive:
        now = toolchain.identity_now(
            sandbox.observation.tree.root, sandbox.compiler, served.language
        )
        if now in (None, served.identity) or sandbox.toolchain.depends_on_path:
            raise
        change = Difference(sandbox.compiler, "compiler", served.identity, now)
        return DeepResult("differs", differences=(change,))
    actual = sandbox.macros(for_preprocessing(sandbox.arguments))
    names = {name for name, _ in recorded.items() ^ actual.items()}
    if names:
        # A second opinion, by the same road that the served PCH's macros took.
        fresh = os.path.join(sandbox.scratch, "fresh.gch")
        sandbox.must_run([*sandbox.arguments, "-o", fresh])
        again = _macros_of(sandbox, "again", fresh, served.language)
        names = {name for name in names if again.get(name) == actual.get(name)}
    differences = sandbox.macro_differences(names, recorded, actual)
    if not sandbox.observation.evidence.differences and any(d.input is None for d in differences):
        raise Inconclusive("it was built with macros that its command does not show")
    outcome: DeepOutcome = "differs" if names else "same"
    return DeepResult(outcome, None, bool(names), differences, _may_be_keyed_by_old_pch(sandbox))


def _may_be_keyed_by_old_pch(sandbox: Sandbox) -> bool:
    """CMake has the PCH's own command `-include` its header. If the old .gch is still there, ccache
    hashes that in place of the header's text, and may serve any PCH that once followed it.
    """
    tree, step = sandbox.observation.tree, sandbox.observation.step
    return not ccache.is_blind_to(step.output, sandbox.command) and not tree.is_first_build(step)


def _macros_of(sandbox: Sandbox, name: str, pch: str, language: str) -> dict[str, str]:
    # There is no such header, so GCC fails if it refuses the PCH instead of falling back.
    os.symlink(pch, os.path.join(sandbox.scratch, f"{name}.h.gch"))
    source = sandbox.write(name, f'#include "{name}.h"\n')
    flags = for_another_source(sandbox.arguments)
    return sandbox.macros([*flags, "-fpch-preprocess", "-x", language, source])
