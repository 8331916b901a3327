"""A collection's name and settings."""

import json
from typing import Annotated, Any, Literal, Self, get_args

import snowballstemmer
from pydantic import AfterValidator, Field, model_validator

from nearkit import limits
from nearkit.models.base import Model, Path
from nearkit_client import wire
from nearkit_client.errors import Invalid

DEFAULT_RECALL = 0.99
NO_LANGUAGE = "none"


def _normalized(choice: str | dict[str, Any]) -> str | dict[str, Any]:
    """A choice without parameters becomes its bare name, so that equal choices compare equal."""
    if isinstance(choice, dict):
        if not isinstance(choice.get("type"), str):
            raise ValueError('give a name, or {"type": name, ...parameters}')
        if len(choice) == 1:
            return choice["type"]
    return choice


Choice = Annotated[
    str | dict[str, Any],
    AfterValidator(_normalized),
    Field(description='A name, or {"type": name, ...parameters}.'),
]
FieldName = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)]
Recall = Annotated[float, Field(gt=0, le=1, description="The mean share of the true hits to find.")]

ShapeStep = Literal["center", "scale", "rotate"]
StringStep = Literal["case", "accents", "word_order"]
CURVE_DISTANCES = ("frechet", "dtw")
SHAPE_STEPS, STRING_STEPS = get_args(ShapeStep), get_args(StringStep)


def _in_one_order(steps: list[str] | None) -> list[str] | None:
    """The order of the steps, and repeats, mean nothing; so settings that differ only there compare equal."""
    return [step for step in (*SHAPE_STEPS, *STRING_STEPS) if step in (steps or ())] or None


def _storable(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """None for {}, so that there is one way to have none."""
    level: list[Any] = [metadata]
    for _ in range(limits.NESTING):
        parts = (part for each in level for part in (each.values() if isinstance(each, dict) else each))
        level = [part for part in parts if isinstance(part, dict | list)]
    if level:
        raise ValueError(f"is nested too deeply; the limit is {limits.NESTING} levels")
    if len(json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()) > limits.METADATA_BYTES:
        raise ValueError(f"is over the limit of {limits.METADATA_BYTES >> 10} KiB")
    return metadata or None


Metadata = Annotated[
    dict[str, Any], AfterValidator(_storable), Field(description="A JSON object of your own.")
]


def split_choice(choice: str | dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name and the parameters."""
    if isinstance(choice, str):
        return choice, {}
    return choice["type"], {key: value for key, value in choice.items() if key != "type"}


def is_ordered(set_distance: str | dict[str, Any] | None) -> bool:
    """Whether the order of a set's points decides its distances."""
    return split_choice(set_distance or "")[0] in CURVE_DISTANCES


def is_curve(set_distance: str | dict[str, Any] | None) -> bool:
    """Whether each of a set's points leads on to the next."""
    return is_ordered(set_distance) or bool(split_choice(set_distance or "")[1].get("segments"))


class SpaceSettings(Model):
    """What a value is and how far apart two are. These never change."""

    metric: Choice
    dim: Annotated[int, Field(ge=1, le=limits.DIM)] | None = None
    """The numbers or bits in a value, or in a point of a set."""
    dtype: Literal["float32", "float64", "float16", "int8", "uint8"] | None = None
    """The type that numbers are stored as: float64 for coordinates and float32 otherwise, by default."""
    set_distance: Choice | None = None
    """Makes each value a set of points, compared by this distance."""
    normalize: Annotated[list[Literal[ShapeStep, StringStep]] | None, AfterValidator(_in_one_order)] = None
    """Steps that are applied to items and queries before they are measured. Values come back as given."""
    transform: Choice | None = None
    """A function applied to the distance that keeps it a metric."""


def _known_language(language: str) -> str:
    if language not in (known := [NO_LANGUAGE, *snowballstemmer.algorithms()]):
        raise ValueError(f"{language!a:.80} is unknown; use one of {', '.join(known)}")
    return language


class TextSettings(Model):
    language: Annotated[str, AfterValidator(_known_language)] = wire.DEFAULT_LANGUAGE
    """Whose stemmer to use, or `none`."""


class FieldSettings(SpaceSettings):
    """One value of each item, and its index."""

    index: Choice = "auto"
    recall: Recall | None = None


class FieldChange(FieldSettings):
    """A new field, or a new `index` or `recall` for one that exists."""

    metric: Choice | None = None  # type: ignore[assignment]


class Settings(FieldSettings):
    """Either `metric` and the settings that go with it, or `fields`."""

    metric: Choice | None = None  # type: ignore[assignment]
    fields: Annotated[dict[FieldName, FieldSettings], Field(max_length=limits.FIELDS)] | None = None
    """Named values of each item, each with its own metric and index."""
    text: Annotated[dict[Path, TextSettings], Field(max_length=limits.TEXT_PATHS)] | None = None
    """Payload paths whose text indexes are built ahead of use, each with its language."""
    metadata: Metadata | None = None

    @property
    def languages(self) -> dict[str, str]:
        return {path: own.language for path, own in (self.text or {}).items()}

    @model_validator(mode="after")
    def _metric_or_fields(self) -> Self:
        if self.fields is None:
            if self.metric is None:
                raise ValueError("metric: is required, unless fields is given")
            return self
        for name, described in FieldChange.model_fields.items():
            if getattr(self, name) != described.default:
                raise ValueError(f"{name}: does not go with fields; give it in each field's settings")
        if self.fields.keys() >= wire.PACKED_FIELDS:
            raise ValueError("fields: dtype, shape and data together mean a packed array; rename one")
        return self


class SettingsChange(Model):
    """A setting left out stays as it is; a null `recall` is unset again."""

    index: Choice = "auto"
    recall: Recall | None = None
    fields: Annotated[dict[FieldName, FieldChange | None], Field(max_length=2 * limits.FIELDS)] | None = None
    """Fields to add or change. Null drops a field with its values."""
    text: Annotated[dict[Path, TextSettings | None], Field(max_length=2 * limits.TEXT_PATHS)] | None = None
    """Paths to add or change. Null for a path takes it out of the setting, and null for `text` takes all."""
    metadata: Metadata | None = None
    """Replaces the whole object."""

    def given(self, settings: Settings) -> dict[str, Any]:
        """The new value of each setting that this changes, but for `fields`."""
        given = {name: getattr(self, name) for name in self.model_fields_set - {"fields"}}
        if self.text is not None:
            text = {path: own for path, own in ((settings.text or {}) | self.text).items() if own}
            if len(text) > limits.TEXT_PATHS:
                raise Invalid(f"text: would have {len(text)} paths; the limit is {limits.TEXT_PATHS}")
            given["text"] = text or None
        return given
