"""A recipe records how the sample files were preprocessed, so that its next use needs no flags."""

import os
from dataclasses import replace
from pathlib import Path

from google.protobuf import text_format

from graphq.formats.samples.data import Data, listed
from graphq.formats.samples.decoding import Inventory
from graphq.formats.samples.feeds import SampleSource
from graphq.ir import Model
from graphq.protos.recipe_pb2 import Preprocessing, Recipe


def merge_preprocessing(data: SampleSource, model: Model, recipe: Recipe) -> SampleSource:
    """Fill the data's open settings from the recipe or the model, and write them all into the recipe."""
    recorded = {field.name: value for field, value in recipe.preprocessing.ListFields()}
    recipe.ClearField("preprocessing")
    if isinstance(data, str | os.PathLike):
        data = Data(data)
    if not isinstance(data, Data):
        return data
    kind = Inventory(Path(data.path).expanduser()).kind
    usable = {"max_samples", "encoder", "state", *(kind.settings if kind and data.processor is None else ())}
    if data.is_prepared:
        usable.discard("processor")
    data = replace(data, **{name: recorded[name] for name in usable & recorded.keys()} | data.settings)
    if kind:
        data = kind.complete(data, model)
    if data.settings:
        recipe.preprocessing.CopyFrom(_message(data))
    return data


def preprocessing_text(data: SampleSource, model: Model) -> str:
    """The lines of a recipe that record how the data is preprocessed."""
    merge_preprocessing(data, model, recipe := Recipe())
    return text_format.MessageToString(recipe, as_utf8=True)


def _message(data: Data) -> Preprocessing:
    fields = data.settings
    fields |= {name: listed(fields[name]) for name in ("mean", "std", "size") if name in fields}
    fields |= {name: os.fspath(x) for name, x in fields.items() if isinstance(x, os.PathLike)}
    if data.columns is not None:
        fields["columns"] = data.column_list
    return Preprocessing(**fields)
