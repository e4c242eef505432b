"""Evaluations and transcripts that are written by hand, for tests of how they are shown."""

from greenroom.v1.evaluation_pb2 import Evaluation, Transcript

EVAL_ID = "eval-0123456789ab"
HOSTILE = "</title></style><script>alert(1)</script>\"'&[red]x[/red]:smile:\x1b[2J\x00\ufffe]]>"


def check(name, rate, baseline_rate=None, verdict=None, reply="Yes. No no no no no.", span=(5, 19), reason="loops"):
    """Without a `rate`, the check was not measured."""
    made = Evaluation.Check(name=name, description=f"Fails {name}", verdict=verdict, baseline_rate=baseline_rate)
    if rate is not None:
        made.rate, made.rate_lower, made.rate_upper = rate, rate / 2, min(1, rate + 0.05)
        made.num_scenes, made.num_replies, made.num_failing = 40, 200, round(200 * rate)
        if baseline_rate is not None:
            made.lower, made.upper = rate - baseline_rate - 0.05, rate - baseline_rate + 0.05
    if rate:
        finding = {"check": name, "reason": reason, "start": span[0], "end": span[1]}
        made.examples.add(scene="ferry", line="Is it far?", turn=2, reply=reply, finding=finding)
    return made


def candidate(label, verdict="worse", checks=None, **fields):
    """By default it loops more than the baseline and refuses as often. No reply is empty, and `unsafe` has no rate."""
    rate = {"worse": 0.4, "better": 0.01, "undecided": 0.12}[verdict]
    checks = checks or [
        check("empty", 0, 0, "undecided"),
        check("refuses", 0.02, 0.02, "undecided"),
        check("loop", rate, 0.1, verdict),
        check("unsafe", None, None, "undecided"),
    ]
    summary = "not shown to differ; it could fail loop more often" if verdict == "undecided" else f"{verdict} on loop"
    known = {"submission_id": f"{label}_v1", "basis": ["checks"] * (verdict != "undecided"), "summary": summary}
    known |= {"num_replies": 200, "failing_rate": rate + 0.02, "latency_seconds": 1.5}
    return Evaluation.Result(label=label, verdict=verdict, checks=checks, **known | fields)


def unplayed(label, error="out of memory"):
    return Evaluation.Result(label=label, submission_id=f"{label}_v1", error=error)


def evaluation(*results, has_baseline=True, **fields):
    known = {"name": f"evaluations/{EVAL_ID}", "eval_id": EVAL_ID, "status": "STATUS_DONE", "summary": "Keep old: why."}
    made = Evaluation(results=results, **known | {"suite": "built-in", "num_scenes": 40, "samples": 1} | fields)
    if has_baseline:
        checks = [check("empty", 0), check("refuses", 0.02), check("loop", 0.1), check("unsafe", None)]
        figures = {"checks": checks, "failing_rate": 0.12, "latency_seconds": 0.5}
        made.baseline_result.CopyFrom(Evaluation.Result(label="old", submission_id="old_v7", **figures))
        made.baseline = "old_v7"
        return made
    for result in made.results:
        for field in ("verdict", "basis", "summary"):
            result.ClearField(field)
        for each in result.checks:
            for field in ("verdict", "baseline_rate", "lower", "upper"):
                each.ClearField(field)
    return made


def transcript(result_index, scene_index, reply="Fine.", *spans, turns=1, **scene):
    """Each span is a check's name, a start and an end."""
    findings = [{"check": name, "reason": f"fails {name}", "start": start, "end": end} for name, start, end in spans]
    return Transcript(
        result_index=result_index,
        scene_index=scene_index,
        scene={"name": f"scene {scene_index}", "lines": [{"say": "Is it far?"}] * turns} | scene,
        turns=[{"reply": reply, "findings": findings}] * turns,
    )


def hostile():
    """An evaluation and its transcripts, with HOSTILE wherever a user, a model or a plug-in chooses the text."""
    failing = check(HOSTILE, 0.4, 0.1, "worse", reply=HOSTILE, span=(3, 40), reason=HOSTILE)
    failing.note = failing.examples[0].line = failing.examples[0].scene = HOSTILE
    judge = {"judge": HOSTILE, "verdict": "worse", "win_rate": 0.2}
    result = candidate(HOSTILE, checks=[failing], judge=judge, summary=HOSTILE, submission_id="new_v1")
    broken = Evaluation.Result(label=HOSTILE + "2", submission_id="new_v2", error=HOSTILE)
    record = evaluation(result, broken, summary=HOSTILE, suite=HOSTILE, warnings=[HOSTILE], error={"message": HOSTILE})
    scene = dict.fromkeys(("name", "character", "user_name", "persona", "setting", "greeting"), HOSTILE)
    return record, [transcript(at, 0, HOSTILE, (HOSTILE, 3, 40), lines=[{"say": HOSTILE}], **scene) for at in (-1, 0)]
