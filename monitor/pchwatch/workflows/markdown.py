"""The report that `run --summary` appends to a file, such as GitHub's step summary."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

from pchwatch.model.misses import Losses, totals_in_words
from pchwatch.model.stores import health_of, in_words
from pchwatch.util.text import code_span, lines_of_fix, plural

_MOST_LINES = 30
_MOST_CAUSES = 10


def report(
    command: str, status: int, said: Sequence[str], losses: Losses, page: str | None = None
) -> str:
    """`said` is what `run` has told of its verdicts and repairs. `page` is the hub's."""
    ending = (
        f"failed with status {status}" if status > 0 else "was cancelled" if status else "passed"
    )
    lines = ["", "### pchwatch", "", f"The step {code_span(command)} {ending}.", ""]
    lines += [f"- {code_span(each)}" for each in said[:_MOST_LINES]]
    if len(said) > _MOST_LINES:
        lines.append(f"- The step's log has {plural(len(said) - _MOST_LINES, 'more line')}.")
    link = ("", f"[This build at the hub](<{quote(page, safe='%/:[]')}>)") if page else ()
    return "\n".join([*lines, *_lost_hits(losses), *link, ""])


def _lost_hits(losses: Losses) -> Iterator[str]:
    """A list, since a `|` would end a table's cell even inside a code span."""
    if losses.compiles:
        yield from ("", f"**Cache:** {totals_in_words(losses)}.", "")
    for each in losses.causes[:_MOST_CAUSES]:
        label = f"**{each.id}, avoidable**" if each.avoidable else each.id
        whose = f", compared with {code_span(each.compared_with)}" if each.compared_with else ""
        yield f"- {label} ({each.cost_in_words}): {code_span(each.detail)}{whose}"
        yield from (f"  - {code_span(line)}" for line in lines_of_fix(each.fix))
    if rest := losses.causes[_MOST_CAUSES:]:
        yield f"- `pchwatch misses` lists {plural(len(rest), 'more cause')}."
    for use in losses.stores:
        yield from ("", f"**Store:** {code_span(in_words(use))}")
        health = health_of(use)
        yield from (f"- {code_span(line)}" for line in lines_of_fix(health and health.fix))
    for note in losses.notes:
        yield from ("", f"Note: {code_span(note)}")
