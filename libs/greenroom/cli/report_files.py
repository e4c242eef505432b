"""The files that --report and --junit ask for."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from greenroom.core.errors import Fault

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.evaluation_pb2 import Evaluation


class ReportFiles(NamedTuple):
    report: Path | None = None
    junit: Path | None = None

    @property
    def paths(self) -> dict[str, Path]:
        """The absolute path of each file that is wanted, by the name of its flag."""
        wanted = {flag: path for flag, path in self._asdict().items() if path}
        return {flag: Path(os.path.expanduser(path)).absolute() for flag, path in wanted.items()}  # noqa: PTH111

    def faults(self) -> list[Fault]:
        """Why the files could not be written. This leaves nothing on disk, and changes no file."""
        paths, faults = self.paths, []
        for flag, path in paths.items():
            try:
                with path.open("a") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                    pass
            except OSError as error:
                reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
                faults.append(Fault(f"--{flag}", f"cannot write {path}: {reason}"))
        if len({*map(os.path.realpath, paths.values())}) < len(paths):
            faults.append(Fault("--junit", "names the same file as --report"))
        return faults

    def write(self, client: "Client", evaluation: "Evaluation") -> None:
        if path := self.paths.get("junit"):
            from greenroom.evals.report.junit import render_junit

            path.write_text(render_junit(evaluation), "utf-8")
        if path := self.paths.get("report"):
            from greenroom.evals.report.page import render_page

            path.write_text(render_page(evaluation, client.transcripts(evaluation.eval_id)), "utf-8")
