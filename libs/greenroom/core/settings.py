"""Every setting and its default: from flags, then GREENROOM_* variables, then config.toml in the home."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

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
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from greenroom.core.errors import BadInput, Fault

Port = Annotated[int, Field(ge=0, le=65535)]
Share = Annotated[float, Field(ge=0, le=1)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
MIB, GIB = 2**20, 2**30


class Server(BaseModel, extra="forbid"):
    """An OpenAI-compatible server. In its commands, {model}, {port} and {scratch} are filled in."""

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
    json_schema: bool = True  # whether the server can hold its answers to one


VLLM = Server(command=["vllm", "serve", "{model}", "--host", "127.0.0.1", "--port", "{port}"])


class Settings(BaseSettings):
    """docs/settings.md says what each one does."""

    model_config = SettingsConfigDict(env_prefix="GREENROOM_", env_ignore_empty=True)

    home: Folder = platformdirs.user_data_path("greenroom", appauthor=False)
    address: str = ""

    host: str = "127.0.0.1"
    insecure: bool = False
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
    s3_access_key: str = Field(default="", repr=False)
    s3_secret_key: str = Field(default="", repr=False)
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
    family_friendly_floor: Share | None = None
    probes: str = ""
    arena_judge: str = "coherence"
    battle_share: Share = 0.1
    votes_per_minute: PositiveInt = 60
    retire_keep: PositiveInt | None = None
    retire_min_battles: NonNegativeInt = 100
    retire_pinned: str = ""
    retire_judge: str = "people"
    retire_grace_seconds: NonNegativeFloat = 3 * 24 * 3600

    local_worker: bool = True
    job_lease_seconds: float = Field(default=30, ge=1)

    max_attempts: PositiveInt = 4
    backoff_seconds: PositiveFloat = 0.5

    @property
    def servers(self) -> dict[str, Server]:
        return {"vllm": VLLM} | self.engines

    @property
    def store_uri(self) -> str:
        return (
            self.store if "://" in self.store else str(Path(self.store or self.home / "store").expanduser().absolute())
        )


def load_settings(**flags: Any) -> Settings:
    """The settings, with `flags` on top. A flag that is None was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        overrides = Settings(**given)
        chosen = {name: getattr(overrides, name) for name in overrides.model_fields_set}
        return Settings(**_read_config(overrides.home / "config.toml") | chosen)
    except ValidationError as error:
        places = [(".".join(map(str, problem["loc"])), problem) for problem in error.errors()]
        raise BadInput.of(*(Fault(f"setting {at}", f"{e['msg']}, not {e['input']!r}") for at, e in places)) from None
    except SettingsError as error:
        raise BadInput(f"{error}: it must be JSON") from None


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


def unknown_key(key: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    return f"unknown key; did you mean {nearest[0]}?" if nearest else f"unknown key; use {', '.join(known)}"
