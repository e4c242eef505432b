"""Generate Go and TypeScript stubs, and export the protos with their imports for any other language."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from protos import ROOT, VALIDATE, build_image, protoc, run

EXAMPLE = ROOT / "examples/typescript"
PROTOS = sorted(path.relative_to(ROOT / "protos").as_posix() for path in ROOT.glob("protos/greenroom/v1/*.proto"))
GOOGLE_PROTOS = [f"google/api/{name}.proto" for name in ("annotations", "field_behavior", "http", "resource")]
NEEDS = {"protos": ["grpcurl"], "go": ["protoc-gen-go", "protoc-gen-go-grpc"], "typescript": ["npm"]}


def protos(image: Path, out: Path, options: argparse.Namespace) -> None:
    """protovalidate ships a descriptor and no source, and grpcurl can write one from the other."""
    with tempfile.TemporaryDirectory() as scratch:
        run("grpcurl", "-protoset", image, "-proto-out-dir", scratch, "list", "greenroom.v1.GatewayService", quiet=True)
        for name in (VALIDATE, *GOOGLE_PROTOS):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(scratch, name), out / name)
    shutil.copytree(ROOT / "protos", out, dirs_exist_ok=True)
    shutil.copyfile(image, out / "descriptors.binpb")


def go(image: Path, out: Path, options: argparse.Namespace) -> None:
    module = options.go_module
    paths = dict.fromkeys(PROTOS, f"{module}/greenroom/v1;greenroomv1") | {VALIDATE: f"{module}/buf/validate"}
    flags = ",".join([f"module={module}", *(f"M{name}={package}" for name, package in paths.items())])
    outputs = [flag for plugin in ("go", "go-grpc") for flag in (f"--{plugin}_out={out}", f"--{plugin}_opt={flags}")]
    protoc(f"--descriptor_set_in={image}", *outputs, *paths)
    (out / "go.mod").write_text(f"module {module}\n\ngo 1.19\n")


def typescript(image: Path, out: Path, options: argparse.Namespace) -> None:
    run("npm", "--prefix", EXAMPLE, "install", "--no-package-lock", "--no-audit", "--no-fund", quiet=True)
    plugin = f"--plugin={EXAMPLE / 'node_modules/.bin/protoc-gen-es'}"
    flags = [f"--es_out={out}", "--es_opt=target=ts,import_extension=js"]
    protoc(f"--descriptor_set_in={image}", plugin, *flags, *PROTOS, VALIDATE, *GOOGLE_PROTOS)
    shutil.rmtree(EXAMPLE / "stubs", ignore_errors=True)
    shutil.copytree(out, EXAMPLE / "stubs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", metavar="LANGUAGE", help=f"{', '.join(NEEDS)}; all by default")
    parser.add_argument("--out", type=Path, default=ROOT / "build/stubs")
    parser.add_argument("--go-module", default="greenroom", help="the import path that the Go stubs will have")
    options, problems = parser.parse_args(), []
    if unknown := set(options.languages) - NEEDS.keys():
        parser.error(f"there are no stubs for {', '.join(unknown)}; use protos, and generate them from those")
    with tempfile.TemporaryDirectory() as scratch:
        image = build_image(ROOT / "protos", Path(scratch, "image.binpb"))
        for make in (protos, go, typescript):
            if (name := make.__name__) not in (options.languages or NEEDS):
                continue
            if missing := [program for program in NEEDS[name] if not shutil.which(program)]:
                problems.append(f"{name} needs {' and '.join(missing)} on PATH")
                continue
            shutil.rmtree(out := options.out.absolute() / name, ignore_errors=True)
            out.mkdir(parents=True)
            make(image, out, options)
            print(out)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
