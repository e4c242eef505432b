"""Lint the protos, check them against a git revision, or generate the Python stubs.

buf works on an image that is built from installed wheels, so nothing here needs the network.
"""

import argparse
import filecmp
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import protovalidate
from google.api import annotations_pb2, field_behavior_pb2, http_pb2, resource_pb2
from google.protobuf import descriptor_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2

ROOT = Path(__file__).parent.parent
STUBS = ROOT / "libs/greenroom/v1"
VALIDATE = "buf/validate/validate.proto"
IMPORTS = (
    *(descriptor_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2),
    *(http_pb2, annotations_pb2, field_behavior_pb2, resource_pb2),
)


def run(*command: str | Path, quiet: bool = False) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.DEVNULL if quiet else None
    if code := subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, stdout=output).returncode:
        sys.exit(code)


def protoc(*arguments: str) -> None:
    run(sys.executable, "-m", "grpc_tools.protoc", *arguments)


def build_image(protos: Path, image: Path) -> Path:
    imports = descriptor_pb2.FileDescriptorSet()
    for module in IMPORTS:
        imports.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    imports.file.add().ParseFromString(protovalidate.ViolationPb.desc().file.proto.to_binary())
    dependencies = image.with_suffix(".imports")
    dependencies.write_bytes(imports.SerializeToString())
    files = sorted(path.relative_to(protos).as_posix() for path in protos.rglob("*.proto"))
    flags = [f"-I{protos}", f"--descriptor_set_in={dependencies}", "--include_imports", "--include_source_info"]
    protoc(*flags, f"-o{image}", *files)
    return image


def generate(image: Path, scratch: Path) -> Path:
    run("buf", "generate", image, "--path", "greenroom", "--path", VALIDATE, "--output", scratch)
    # The gRPC generator is built into grpcio-tools' protoc, where buf cannot call it as a plugin.
    files = [f"greenroom/v1/{path.name}" for path in ROOT.glob("protos/greenroom/v1/*.proto")]
    protoc(f"--descriptor_set_in={image}", f"--grpc_python_out={scratch}", *files)
    stubs = scratch / "greenroom/v1"
    # protovalidate ships no _pb2 module, so one is generated beside the stubs, which adds no top-level package.
    shutil.move(scratch / "buf/validate/validate_pb2.py", stubs)
    for stub in list(stubs.iterdir()):
        text = stub.read_text().replace("from buf.validate import", "from greenroom.v1 import")
        stub.write_text(text)
        if "_grpc" in stub.name and "_to_server" not in text:
            stub.unlink()
    (stubs / "comments.json").write_text(json.dumps(comments(image), indent=0, sort_keys=True) + "\n")
    (stubs / "py.typed").touch()
    (stubs / "__init__.py").write_text('"""Generated from protos/ by `make protos`."""\n')
    return stubs


def comments(image: Path) -> dict[str, str]:
    """Returns the protos' comments by full name, for the OpenAPI document. The stubs' descriptors have none."""
    found = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(image.read_bytes()).file:
        for location in file.source_code_info.location:
            if file.package == "greenroom.v1" and location.leading_comments and len(location.path) % 2 == 0:
                element, names = file, [file.package]
                for number, index in zip(location.path[::2], location.path[1::2], strict=True):
                    element = getattr(element, element.DESCRIPTOR.fields_by_number[number].name)[index]
                    names.append(element.name)
                found[".".join(names)] = "\n".join(map(str.strip, location.leading_comments.strip().splitlines()))
    return found


def released_protos(revision: str, scratch: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", "--format=zip", revision, "protos"], cwd=ROOT)
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(scratch)
    return scratch / "protos"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["generate", "check"])
    parser.add_argument("--against", action="append", default=[], help="a git revision to stay compatible with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        image = build_image(ROOT / "protos", scratch / "image.binpb")
        run("buf", "lint", image, "--path", "greenroom")
        stubs = generate(image, scratch)
        if options.action == "generate":
            shutil.rmtree(STUBS, ignore_errors=True)
            shutil.copytree(stubs, STUBS)
            return
        for number, revision in enumerate(options.against):
            old = build_image(released_protos(revision, scratch / str(number)), scratch / "old.binpb")
            run("buf", "breaking", image, "--against", old, "--path", "greenroom")
        compared = filecmp.dircmp(stubs, STUBS)
        if stale := compared.diff_files + compared.left_only + compared.right_only:
            sys.exit(f"Stale stubs, run `make protos`: {', '.join(stale)}")


if __name__ == "__main__":
    main()
