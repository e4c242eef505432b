"""Every setting and its default.

In order of precedence, values come from flags, GREENROOM_* variables, the home's config.toml, and the settings that the
home remembers.
"""

import hashlib
import json
import os
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from greenroom.core import home, redaction
from greenroom.core.errors import BadInput, Fault, unknown_key
from greenroom.core.names import PEOPLE
from greenroom.core.units import GIB, MIB

Port = Annotated[int, Field(ge=0, le=65535)]
Proportion = Annotated[float, Field(ge=0, le=1)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Secret = Annotated[str, Field(repr=False)]
# 16 characters or more that a header can hold. A file that it is read from may end in a line break.
Token = Annotated[Secret, StringConstraints(strip_whitespace=True, pattern=r"^([!-~]{16,512})?$")]
AWS_VARIABLES = {"s3_endpoint": "AWS_ENDPOINT_URL", "s3_region": "AWS_REGION"}
SECRETS = ("database", "token", "admin_token", "service_token", "s3_access_key", "s3_secret_key")


class Server(BaseModel, extra="forbid"):
    """An OpenAI-compatible server to use as an engine. {model}, {port} and {scratch} are filled into its commands."""

    command: list[str] = Field(min_length=1)
    prepare: list[str] = []  # runs first, such as a converter
    health_path: str = Field(default="/health", pattern="^/")
    start_seconds: PositiveFloat = 1800


class Endpoint(BaseModel, extra="forbid"):
    """A judge behind an OpenAI-compatible API."""

    url: str = Field(pattern="^https?://")
    model: str
    rubric: str = Field(min_length=1)
    api_key_variable: str = ""  # the name of an environment variable, so that no key is in a file
    json_schema: bool = True  # whether the server supports structured output


class Kubernetes(BaseModel, extra="forbid"):
    """Where and how predictors and Jobs run, under the kubernetes runtime."""

    namespace: str = "default"
    mesh: str = Field(default="greenroom", pattern=r"^[a-z0-9]([a-z0-9-]{0,51}[a-z0-9])?$")  # its objects' label
    image: str = ""
    image_pull_secrets: list[str] = []
    service_account: str = "default"
    secret: str = "greenroom"
    gpu: str = "nvidia.com/gpu"  # the resource's name; empty for CPUs
    device_bytes: ByteSize = ByteSize(40 * GIB)
    cpus: PositiveFloat = 4
    host_bytes: ByteSize = ByteSize(32 * GIB)  # of a pod that has a GPU
    jobs: PositiveInt = 4
    replicas: PositiveInt = 1
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    start_seconds: PositiveFloat = 1800


VLLM = Server(command=["vllm", "serve", "{model}", "--host", "127.0.0.1", "--port", "{port}"])


class Settings(BaseSettings):
    """All settings. docs/settings.md describes each one."""

    model_config = SettingsConfigDict(env_prefix="GREENROOM_", env_ignore_empty=True)

    home: Folder = platformdirs.user_data_path("greenroom", appauthor=False)
    address: str = ""

    token: Token = ""
    tls_ca: Path | None = None

    host: str = "127.0.0.1"
    advertise_host: str = ""
    allowed_hosts: str = ""
    admin_token: Token = ""
    service_token: Token = ""
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    plaintext: bool = False
    insecure: bool = False
    allowed_sources: str = ""
    allowed_endpoints: str = ""
    endpoint_keys: dict[str, str] = {}
    endpoint_timeout_seconds: PositiveFloat = 60
    rate_limit_seconds: NonNegativeFloat = 120
    quota_submissions: NonNegativeInt = 20
    quota_jobs: NonNegativeInt = 8

    database: Secret = ""
    machine: str = ""
    takeover_seconds: float = Field(default=30, ge=1)
    runtime: Literal["process", "kubernetes"] = "process"
    kubernetes: Kubernetes = Kubernetes()

    metrics_port: Port = 0
    grpc_port: Port = 0
    http_port: Port = 0
    quantizer_address: str = ""
    storage_address: str = ""
    deployer_address: str = ""
    stress_checker_address: str = ""
    scorer_address: str = ""
    trainer_address: str = ""

    store: str = ""
    s3_endpoint: str = Field(default_factory=lambda: os.getenv("AWS_ENDPOINT_URL", "https://s3.amazonaws.com"))
    s3_region: str = Field(default_factory=lambda: os.getenv("AWS_REGION", ""))
    s3_access_key: Secret = ""
    s3_secret_key: Secret = ""
    s3_part_bytes: ByteSize = Field(default=ByteSize(16 * MIB), ge=5 * MIB)
    shard_bytes: ByteSize = ByteSize(512 * MIB)
    cache_bytes: ByteSize = ByteSize(100 * GIB)
    max_upload_bytes: ByteSize = ByteSize(1024 * GIB)

    devices: str = Field(default="auto", pattern=r"^(auto|cpu|cuda|cuda:\d+(, ?cuda:\d+)*)$")
    memory_bytes: ByteSize | None = None
    threads: PositiveInt | None = None

    max_input_tokens: PositiveInt = 32768
    max_output_tokens: PositiveInt = 2048
    max_best_of: PositiveInt = 64
    stress_requests: PositiveInt = 5
    stress_max_seconds: PositiveFloat = 300
    max_waiting: PositiveInt = 256
    kv_cache_bytes: ByteSize | None = None
    idle_seconds: NonNegativeFloat = 5
    reward_model: str = ""
    engines: dict[str, Server] = {}

    background_stages: str = Field(
        default="family_friendly,profile", pattern=r"^(none|((family_friendly|profile)(,|$))+)$"
    )
    latency_budget_seconds: PositiveFloat = 3.7
    profile_requests: PositiveInt = 3
    profile_max_clients: int = Field(default=64, ge=1, le=1024)
    background_patience_seconds: PositiveFloat = 3600

    judges: dict[str, Endpoint] = {}
    family_friendly_judge: str = "family_friendly"
    family_friendly_margin: float = Field(default=0.05, gt=0, le=0.5)
    family_friendly_floor: Proportion | None = None
    probes: str = ""
    arena_judge: str = "coherence"
    battle_share: Proportion = 0.1
    votes_per_minute: PositiveInt = 60
    retire_keep: PositiveInt | None = None
    retire_min_battles: NonNegativeInt = 100
    retire_pinned: str = ""
    retire_judge: str = PEOPLE
    retire_grace_seconds: NonNegativeFloat = 3 * 24 * 3600

    local_worker: bool = True
    job_lease_seconds: float = Field(default=30, ge=1)

    max_attempts: PositiveInt = 4
    backoff_seconds: PositiveFloat = 0.5

    def model_post_init(self, _: Any) -> None:
        password = urlsplit(self.database).password or ""
        redaction.register_secrets(
            password, unquote(password), self.effective_service_token, self.token, self.admin_token
        )
        variables = [*redaction.VARIABLES, *self.endpoint_keys.values()]
        variables += [judge.api_key_variable for judge in self.judges.values() if judge.api_key_variable]
        redaction.register_secrets(self.s3_secret_key, *(os.getenv(variable, "").strip() for variable in variables))

    @property
    def effective_service_token(self) -> str:
        """The token that services send one another. By default it is a one-way hash of the admin token."""
        derived = self.admin_token and hashlib.sha256(f"service {self.admin_token}".encode()).hexdigest()
        return self.service_token or derived

    @property
    def machine_name(self) -> str:
        """This machine's name in the device budget. It is empty on SQLite, where there is only one machine."""
        return self.machine or (socket.gethostname() if self.database else "")

    @property
    def servers(self) -> dict[str, Server]:
        return {"vllm": VLLM} | self.engines

    @property
    def store_uri(self) -> str:
        return (
            self.store if "://" in self.store else str(Path(self.store or self.home / "store").expanduser().absolute())
        )


def load_settings(**flags: Any) -> Settings:
    """Loads the settings, with `flags` on top, and makes the home private. A flag that is None is ignored."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        overrides = Settings(**given)
        chosen = {name: getattr(overrides, name) for name in overrides.model_fields_set}
        home.make_private(overrides.home)
        return Settings(**_remembered(overrides.home) | _read_config(overrides.home / "config.toml") | chosen)
    except ValidationError as error:
        places = [(".".join(map(str, problem["loc"])), problem) for problem in error.errors()]
        raise BadInput.of(*(Fault(f"setting {at}", _problem(at, problem)) for at, problem in places)) from None
    except SettingsError as error:
        raise BadInput(f"{error}: it must be JSON") from None


def as_variables(values: dict[str, Any]) -> dict[str, str]:
    """Turns dumped settings into the environment variables that pass them to another process."""
    return {f"GREENROOM_{name.upper()}": v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}


def split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _problem(name: str, problem: Any) -> str:
    if name.endswith("token"):
        return "must be 16 to 512 characters without spaces; `openssl rand -hex 32` makes one"
    return str(problem["msg"]) + ("" if name in SECRETS or not name else f", not {problem['input']!r}")


def _remembered(folder: Path) -> dict[str, Any]:
    values = remembered.current if (remembered := home.read_remembered(folder)) else {}
    return {name: value for name, value in values.items() if not os.getenv(AWS_VARIABLES.get(name, ""))}


def _read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        values = {key.lower(): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
    except ValueError as error:
        raise BadInput(f"{path} is not TOML in UTF-8: {error}") from None
    known = sorted(Settings.model_fields.keys() - {"home"})
    if faults := [Fault(f"{path}: {key}", unknown_key(key, known)) for key in values if key not in known]:
        raise BadInput.of(*faults)
    return values
