"""The model of addonmgr.yaml. Importing pydantic takes time, so import this only when there is one."""

import posixpath
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from addonmgr.core.duration import parse_duration
from addonmgr.core.model import PROFILE_NAME, SETTINGS_FILE, Json, Mode
from addonmgr.core.object.modes import parse_mode
from addonmgr.source.settings.scope import RELEASE_NAME

_POINTER = r"^(/([^/~]|~[01])*)+$"
_DNS_LABEL = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
_IMAGE_PREFIX = r"^[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*/?$"
_VERSION = r"^v?[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$"
PATTERN_MEANINGS = {
    _VERSION: "must be one exact version, such as 1.19.6; `addonmgr outdated` tells of newer ones",
    PROFILE_NAME: "must be at most 63 letters, digits, dots, dashes and underscores",
    RELEASE_NAME: "must be at most 53 lower-case letters, digits, dashes and dots",
    _IMAGE_PREFIX: "must be a registry or a repository such as quay.io/coreos, with no scheme and no tag",
    _POINTER: "must be a JSON pointer such as /spec/replicas, with ~1 for a / and ~0 for a ~ in a key",
    _DNS_LABEL: "must be at most 63 lower-case letters, digits and dashes",
}
_OPERATIONS, _MERGE = TAGS = "<operations>", "<merge>"

Pointer = Annotated[str, Field(pattern=_POINTER)]


def _inside(path: str) -> str:
    if "://" in path:
        raise ValueError("nothing is downloaded from here: give a path in this folder, or a chart's `repo`")
    normal = posixpath.normpath(path)
    if not path or "\0" in path or normal.startswith("/") or normal.split("/")[0] == "..":
        raise ValueError("it must be a path inside this folder")
    return normal


def _address(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        """Neither this nor urllib's own words may be quoted, as a URL can hold a password."""
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in schemes and parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url):
                return url
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ValueError(f"it must be a URL that starts with {starts}, with special characters %-encoded")

    return AfterValidator(check)


def _seconds(value: object) -> float:
    if not isinstance(value, (str, int, float)):
        raise ValueError("it must be a duration, such as 90s or 2m")
    return parse_duration(value, minimum=1)


Duration = Annotated[
    float, BeforeValidator(_seconds), WithJsonSchema({"type": ["string", "number"], "minimum": 1})
]
Inside = Annotated[str, AfterValidator(_inside)]
ImagePrefix = Annotated[str, Field(pattern=_IMAGE_PREFIX)]
Variable = Annotated[Any, WithJsonSchema({"type": ["string", "number", "boolean", "array", "object"]})]


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, alias_generator=to_camel, use_attribute_docstrings=True
    )

    @field_validator(
        "group", "kind", "name", "namespace", "helm", "kustomize", mode="before", check_fields=False
    )
    @classmethod
    def _is_not_left_empty(cls, value: object) -> object:
        """Taken as absent, a forgotten value would widen a target or move objects."""
        if value is None:
            raise ValueError("it has no value: give it one, or remove the key")
        return value


class Target(_Model):
    """Selects the objects that match every key that is given."""

    group: str | None = None
    """The API group, without a version. The core group is ""."""
    kind: str | None = None
    namespace: str | None = None
    """The object's own namespace, else its folder's."""
    name: str | None = None


class Operation(_Model):
    """An RFC 6902 operation."""

    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: Pointer
    value: Any = None
    source: Pointer | None = Field(default=None, alias="from")

    @model_validator(mode="after")
    def _has_its_argument(self) -> Self:
        if self.op in ("add", "replace", "test") and "value" not in self.model_fields_set:
            raise ValueError(f"{self.op} needs a `value`")
        if self.op in ("move", "copy") and self.source is None:
            raise ValueError(f"{self.op} needs a `from`")
        return self


def _patch_style(patch: object) -> str | None:
    return _OPERATIONS if isinstance(patch, list) else _MERGE if isinstance(patch, dict) else None


class Patch(_Model):
    """A change to manifests, made before anything else."""

    target: Target
    patch: Annotated[
        Annotated[list[Operation], Tag(_OPERATIONS)] | Annotated[Json, Tag(_MERGE)],
        Discriminator(
            _patch_style,
            custom_error_type="patch_type",
            custom_error_message="must be a list of operations or a mapping, not text: remove any |",
        ),
    ]
    """A list of RFC 6902 operations, or an RFC 7386 merge patch."""
    optional: bool = False
    """It is no error if the target matches nothing."""


class Ignore(_Model):
    """Fields that are set on creation and then left to others."""

    target: Target
    paths: list[Pointer]
    """JSON pointers, such as /spec/replicas."""


class Helm(_Model):
    """A Helm chart."""

    repo: Annotated[str, _address("https", "http", "oci")] | None = None
    """The repository or OCI registry from which `addonmgr vendor` fetches it."""
    chart: Inside | None = None
    """Its name in `repo`. Without one, a folder or a .tgz in this folder."""
    version: Annotated[str, Field(pattern=_VERSION)] | None = None
    """Its exact version in `repo`."""
    release_name: Annotated[str, Field(pattern=RELEASE_NAME)] | None = None
    """The default is the chart's name."""
    values_files: list[Inside] | None = None
    """Files in this folder. A later one wins."""
    values: Json | None = None
    """These win over the files."""


class Mirror(_Model):
    """Replaces the start of images' names."""

    source: ImagePrefix = Field(alias="from")
    """A registry or a repository, such as quay.io or docker.io/library."""
    to: ImagePrefix


def _selects_some(target: Target) -> Target:
    if not target.model_fields_set:
        raise ValueError("an empty target would drop every object: name a kind, or use `enabled: false`")
    return target


class Profile(_Model):
    """Settings that go over those of their file."""

    mode: Annotated[Mode, BeforeValidator(parse_mode)] | None = None
    """The mode of objects that have no mode label."""
    namespace: Annotated[str, Field(pattern=_DNS_LABEL)] | None = None
    """The namespace of objects that name none."""
    helm: Helm | None = None
    """Render a Helm chart. Other manifests in the folder join it."""
    kustomize: Inside | None = None
    """Build the kustomization at this path. The rest of the folder is its input."""
    urls: list[Annotated[str, _address("https", "http")]] | None = None
    """Manifests that `addonmgr vendor` fetches into this folder."""
    substitute: bool | None = None
    """Fill in ${NAME} and ${NAME:=default}."""
    vars: dict[str, Variable] | None = None
    """Values for ${NAME}. The nearest folder wins, and --vars-file wins over all."""
    images: list[Mirror] | None = None
    """Take images from a mirror."""
    exclude: list[Annotated[Target, AfterValidator(_selects_some)]] | None = None
    """Objects to leave out, as if no file held them."""
    patches: list[Patch] | None = None
    """Changes to manifests, so that a vendor's file stays untouched."""
    ignore: list[Ignore] | None = None
    """Fields that are set on creation and then left to others."""
    hand_edits: Literal["keep", "revert"] | None = None
    """Whether fields that people added with kubectl stay. The default is keep."""
    recreate: bool | None = None
    """Delete and create an object again when only immutable fields stand in the way."""
    restart_on_change: bool | None = None
    """Roll a workload when a ConfigMap or Secret of its addon that it uses changes."""
    on_failure: Literal["keep", "rollback"] | None = None
    """Whether an upgrade that fails is rolled back. The default is keep."""
    fail_after: Duration | None = None
    """How long new pods may be failing before the upgrade has failed, such as 90s. The default is 2m."""
    rollback_past_hooks: bool | None = None
    """Roll back even if the upgrade ran a hook to its end, or changed a CRD's stored version."""
    depends_on: list[str] | None = None
    """Folders, as paths from the directory's root, that must be applied and healthy first."""
    paused: bool = False
    """Nothing here is written or pruned."""
    enabled: bool = True
    """With false, it is as if the folder were not there, so its objects are pruned."""


class SettingsFile(Profile):
    """Settings for a folder of addons and the folders below it."""

    model_config = ConfigDict(title=SETTINGS_FILE)

    addon: bool = False
    """This folder is an addon of its own, as each top-level folder is."""
    release: Annotated[int, Field(ge=0)] | None = None
    """At the root only: a higher number marks a later version of the whole directory."""
    profiles: dict[Annotated[str, Field(pattern=PROFILE_NAME)], Profile | None] | None = None
    """Settings for the clusters that pick each with --profile. The root's file names them all."""


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **SettingsFile.model_json_schema()}
