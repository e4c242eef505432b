"""The sentences that state an evaluation's verdicts. The terminal, the report and JUnit all quote them."""

from collections.abc import Collection, Sequence

from greenroom.evals.verdicts import BETTER, COLLAPSED_RATE, MIXED, REGRESSIONS, WORSE, best_result, suspected_fault
from greenroom.v1.evaluation_pb2 import Evaluation

MAX_REASONS = 3


def summarize(evaluation: Evaluation, severe_checks: Collection[str]) -> str:
    """Which model to ship, and why."""
    results, baseline = [r for r in evaluation.results if not r.error], evaluation.baseline_result.label
    if not results:
        return "No candidate could be played."
    if not evaluation.HasField("baseline"):
        fewest = min(results, key=lambda result: result.failing_rate)
        share = f"{percent(fewest.failing_rate)} of the replies of {fewest.label} fail some check"
        return f"Without a baseline there is no verdict; {share}{', which is the fewest' * (len(results) > 1)}."
    best = best_result(evaluation)
    collapse = _collapse(best, severe_checks) if best else ""
    if best and best.verdict == BETTER:
        if collapse:
            return f"{best.label} is {best.summary} against {baseline}, but it is broken too: {collapse}."
        return f"Ship {best.label}: against {baseline}, it is {best.summary}."
    caveat = f"; but {baseline} is broken too: {collapse}" * bool(collapse)
    if len(evaluation.results) == 1:
        opening = f"Keep {baseline}" if best else f"Undecided against {baseline}"
        return f"{opening}: {results[0].label} is {results[0].summary}{caveat}."
    if best:
        return f"Keep {baseline}: all {len(results)} candidates regress{caveat}."
    regressions = sum(result.verdict in REGRESSIONS for result in results)
    regress = f", and {regressions} of {len(results)} {'regresses' if regressions == 1 else 'regress'}" * bool(
        regressions
    )
    return f"Undecided: no candidate is shown to be better than {baseline}{regress}."


def summarize_result(result: Evaluation.Result, severe_checks: Collection[str]) -> str:
    """A candidate's verdict with its reasons, in words that follow "It is"."""
    better, worse = _reasons(result, BETTER), _reasons(result, WORSE)
    if result.verdict == BETTER:
        return f"better {better}, and no regression was found"
    if result.verdict == WORSE:
        return f"worse {worse}"
    if result.verdict == MIXED:
        return f"worse {worse}, though better {better}"
    if better and (fault := suspected_fault(result, severe_checks)):
        doubt = f"it may be broken on {fault.name} ({_rates(fault)})"
        return f"better {better}, but {doubt}, and about {fault.scenes_needed:,} more scenes would tell"
    return "not shown to differ" + _what_could_hide(result.checks)


def regressions_of(result: Evaluation.Result, baseline_id: str) -> tuple[str, str]:
    """How the candidate is worse than the baseline, and how the baseline is worse than it. Empty where it is not.

    People's votes are left out, since later ones can overturn them.
    """

    def worse(than: str, verdict: str) -> str:
        checks = [check.name for check in result.checks if check.verdict == verdict]
        reasons = [f"on {_listed(checks)}"] * bool(checks) + ["by the judge"] * (result.judge.verdict == verdict)
        return f"worse than {than} {_listed(reasons)}" if reasons else ""

    return worse(baseline_id, WORSE), worse(result.submission_id, BETTER)


def percent(share: float) -> str:
    """Rounds to whole percents, but never to 0% or 100% from a share that is neither."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _collapse(result: Evaluation.Result, severe_checks: Collection[str]) -> str:
    """The severe check that a model fails in most of its replies, if there is one."""
    worst = max((check for check in result.checks if check.name in severe_checks), key=lambda check: check.rate)
    return f"it fails {worst.name} in {percent(worst.rate)} of replies" if worst.rate > COLLAPSED_RATE else ""


def _reasons(result: Evaluation.Result, verdict: str) -> str:
    checks = sorted((c for c in result.checks if c.verdict == verdict), key=lambda c: -abs(c.rate - c.baseline_rate))
    named = [f"{check.name} ({_rates(check)})" for check in checks[:MAX_REASONS]]
    if len(checks) > MAX_REASONS:
        named.append(f"{len(checks) - MAX_REASONS} more")
    reasons = [f"on {_listed(named)}"] if named else []
    if result.judge.verdict == verdict:
        reasons.append(f"by the judge (it wins {percent(result.judge.win_rate)} of turns)")
    if result.people.verdict == verdict:
        reasons.append(f"by people's votes (it wins {percent(result.people.win_ratio)} of battles)")
    return _listed(reasons)


def _rates(check: Evaluation.Check) -> str:
    return percent(check.rate) + f" against {percent(check.baseline_rate)}" * check.HasField("baseline_rate")


def _what_could_hide(checks: Sequence[Evaluation.Check]) -> str:
    if not (open_checks := [check for check in checks if check.scenes_needed]):
        return ", and no difference that matters could hide" if any(c.HasField("upper") for c in checks) else ""
    widest = max(open_checks, key=lambda check: check.upper)
    scenes = float(f"{widest.scenes_needed:.2g}")
    if widest.upper >= 0.5:
        return (
            f"; these are too few scenes to rule out even a large difference, and about {scenes:,.0f} more would tell"
        )
    return (
        f"; it could fail {widest.name} up to {100 * widest.upper:.0f} points more often,"
        f" and about {scenes:,.0f} more scenes would tell"
    )


def _listed(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)
