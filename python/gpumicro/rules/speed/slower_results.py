"""Single results that are slower than the one which they must match."""

from collections.abc import Iterable

from gpumicro.results.comparison import Difference
from gpumicro.results.finding import Finding
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import Advice, Conclusion
from gpumicro.values.units import format_figure
from gpumicro.values.wording import listed


def findings(code: Code, differences: Iterable[Difference], advice: Advice) -> tuple[Finding, ...]:
    """Return one error that names all that are slower by more than the noise, if there are any."""
    slower = [difference for difference in differences if difference.verdict == "slower"]
    if not slower:
        return ()
    names = list(dict.fromkeys(difference.subject for difference in slower))
    verb = "is" if len(names) == 1 else "are"
    summary = f"{listed(names)} {verb} slower than {slower[0].against}."
    evidence = [
        f"{each.subject}, {each.figure}: {format_figure(each.value, each.unit)}, against"
        f" {format_figure(each.reference, each.unit)} ({each.ratio:.3f}x as fast)."
        for each in slower
    ]
    return (Conclusion(code, "error", [], summary, evidence, [advice]).as_finding(),)
