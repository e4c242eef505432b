"""The command that evaluates candidates against a baseline."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from greenroom.cli import lookup, options, views
from greenroom.cli.completion import submission_ids
from greenroom.cli.handles import EvaluationHandle
from greenroom.cli.options import Changes, JUnitFile, NoWait, Profile, ReportFile, SpecFile
from greenroom.cli.report_files import ReportFiles
from greenroom.core.errors import Fault, collecting_faults

CANDIDATE_HELP = "A submission's id, an alias, or anything that submit takes."
VARY_HELP = "Try each of these values of a setting, such as 'temperature=[0.7,1]'. Repeat it for a grid."


def eval_(
    candidates: Annotated[list[str], Argument(metavar="CANDIDATE", help=CANDIDATE_HELP)],
    baseline: Annotated[
        str | None,
        Option(metavar="X", help="The model to beat, named as a candidate is.", autocompletion=submission_ids),
    ] = None,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="Scenes in YAML, or conversations to replay; built in by default.")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Play only the first N scenes.")] = None,
    judge: Annotated[str, Option(metavar="J", help="A judge that says which replies it prefers, or none.")] = "",
    vary: Annotated[list[str] | None, Option(metavar="KEY=[A,B]", help=VARY_HELP)] = None,
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    samples: Annotated[int, Option(metavar="N", min=1, help="Play each scene N times.")] = 1,
    seed: Annotated[int, Option(metavar="N", help="Another seed gives other replies.")] = 0,
    report: ReportFile = None,
    junit: JUnitFile = None,
    no_wait: NoWait = False,
) -> None:
    """Say which model to ship. Each plays the same scenes, and is checked for faults such as loops and refusals.

    It exits with 3 if every candidate regresses against the baseline.
    """
    from greenroom.client.evaluation_requests import build_request
    from greenroom.client.specs import raising_all

    files, spec = ReportFiles(report, junit), None
    later = "cannot go with --no-wait; `greenroom show ID --wait --{} FILE` writes it later"
    faults = [Fault(f"--{flag}", later.format(flag)) for flag in files.paths] if no_wait else files.faults()
    with options.preflight_faults():
        with collecting_faults(faults, "spec"):
            spec = options.read_spec(file, changes, profile=profile)
        arguments: dict[str, Any] = {"suite": suite, "limit": limit, "judge": judge, "samples": samples, "seed": seed}
        arguments |= {"spec": spec, "vary": _parse_vary(vary or [], faults)}
        with raising_all(faults):
            if faults:  # only to report the other arguments' faults too
                build_request(candidates, baseline, is_remote=bool(lookup.settings().address), **arguments)
        client = lookup.connect()
        with views.progress.bar() as on_upload:
            record = client.evaluate(candidates, baseline, wait=False, on_upload=on_upload, **arguments)
    EvaluationHandle(client, record.eval_id, files).finish(record, follow=not no_wait)


def _parse_vary(assignments: list[str], faults: list[Fault]) -> dict[str, Any]:
    """Reads KEY=[A,B] as YAML, and adds to `faults`. The brackets are optional, since some shells expand them."""
    import yaml

    from greenroom.core.io.parsing import parse_yaml

    vary = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        try:
            values = parse_yaml(text if text.startswith("[") else f"[{text}]")
        except (yaml.YAMLError, ValueError, RecursionError):
            values = None
        if not (key and equals and values):
            faults.append(Fault("--vary", f"takes KEY=[A,B], such as temperature=[0.7,1], not {assignment!r}"))
        elif key in vary:
            faults.append(Fault("--vary", f"{key} is given twice"))
        else:
            vary[key] = values
    return vary
