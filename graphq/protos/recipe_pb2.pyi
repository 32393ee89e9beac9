from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    UINT8: _ClassVar[Type]
    INT8: _ClassVar[Type]
    UINT16: _ClassVar[Type]
    INT16: _ClassVar[Type]
UINT8: Type
INT8: Type
UINT16: Type
INT16: Type

class Recipe(_message.Message):
    __slots__ = ("version", "mode", "target", "activations", "weights", "layers", "hold_out_every", "repair", "integer_io", "max_overhead", "min_sqnr", "min_agreement", "ignore_outputs", "float_outputs", "tuning", "rewrite_layers", "eight_bit_share", "fuse", "int8_cache", "preprocessing")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATIC: _ClassVar[Recipe.Mode]
        DYNAMIC: _ClassVar[Recipe.Mode]
        WEIGHTS: _ClassVar[Recipe.Mode]
        WEIGHTS4: _ClassVar[Recipe.Mode]
        FLOAT16: _ClassVar[Recipe.Mode]
        AUTO: _ClassVar[Recipe.Mode]
    STATIC: Recipe.Mode
    DYNAMIC: Recipe.Mode
    WEIGHTS: Recipe.Mode
    WEIGHTS4: Recipe.Mode
    FLOAT16: Recipe.Mode
    AUTO: Recipe.Mode
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HOLD_OUT_EVERY_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    INTEGER_IO_FIELD_NUMBER: _ClassVar[int]
    MAX_OVERHEAD_FIELD_NUMBER: _ClassVar[int]
    MIN_SQNR_FIELD_NUMBER: _ClassVar[int]
    MIN_AGREEMENT_FIELD_NUMBER: _ClassVar[int]
    IGNORE_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    FLOAT_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    TUNING_FIELD_NUMBER: _ClassVar[int]
    REWRITE_LAYERS_FIELD_NUMBER: _ClassVar[int]
    EIGHT_BIT_SHARE_FIELD_NUMBER: _ClassVar[int]
    FUSE_FIELD_NUMBER: _ClassVar[int]
    INT8_CACHE_FIELD_NUMBER: _ClassVar[int]
    PREPROCESSING_FIELD_NUMBER: _ClassVar[int]
    version: int
    mode: Recipe.Mode
    target: str
    activations: Activations
    weights: Weights
    layers: _containers.RepeatedCompositeFieldContainer[Override]
    hold_out_every: int
    repair: bool
    integer_io: bool
    max_overhead: float
    min_sqnr: float
    min_agreement: float
    ignore_outputs: _containers.RepeatedScalarFieldContainer[str]
    float_outputs: _containers.RepeatedScalarFieldContainer[str]
    tuning: str
    rewrite_layers: bool
    eight_bit_share: float
    fuse: bool
    int8_cache: bool
    preprocessing: Preprocessing
    def __init__(self, version: _Optional[int] = ..., mode: _Optional[_Union[Recipe.Mode, str]] = ..., target: _Optional[str] = ..., activations: _Optional[_Union[Activations, _Mapping]] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ..., layers: _Optional[_Iterable[_Union[Override, _Mapping]]] = ..., hold_out_every: _Optional[int] = ..., repair: bool = ..., integer_io: bool = ..., max_overhead: _Optional[float] = ..., min_sqnr: _Optional[float] = ..., min_agreement: _Optional[float] = ..., ignore_outputs: _Optional[_Iterable[str]] = ..., float_outputs: _Optional[_Iterable[str]] = ..., tuning: _Optional[str] = ..., rewrite_layers: bool = ..., eight_bit_share: _Optional[float] = ..., fuse: bool = ..., int8_cache: bool = ..., preprocessing: _Optional[_Union[Preprocessing, _Mapping]] = ...) -> None: ...

class Preprocessing(_message.Message):
    __slots__ = ("max_samples", "processor", "mean", "std", "size", "resize", "interpolation", "bgr", "layout", "sample_rate", "columns", "decimal", "tokenizer", "max_tokens", "encoder", "state")
    MAX_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PROCESSOR_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    STD_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATION_FIELD_NUMBER: _ClassVar[int]
    BGR_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    ENCODER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    max_samples: int
    processor: str
    mean: _containers.RepeatedScalarFieldContainer[float]
    std: _containers.RepeatedScalarFieldContainer[float]
    size: _containers.RepeatedScalarFieldContainer[int]
    resize: str
    interpolation: str
    bgr: bool
    layout: str
    sample_rate: int
    columns: _containers.RepeatedScalarFieldContainer[str]
    decimal: str
    tokenizer: str
    max_tokens: int
    encoder: str
    state: str
    def __init__(self, max_samples: _Optional[int] = ..., processor: _Optional[str] = ..., mean: _Optional[_Iterable[float]] = ..., std: _Optional[_Iterable[float]] = ..., size: _Optional[_Iterable[int]] = ..., resize: _Optional[str] = ..., interpolation: _Optional[str] = ..., bgr: bool = ..., layout: _Optional[str] = ..., sample_rate: _Optional[int] = ..., columns: _Optional[_Iterable[str]] = ..., decimal: _Optional[str] = ..., tokenizer: _Optional[str] = ..., max_tokens: _Optional[int] = ..., encoder: _Optional[str] = ..., state: _Optional[str] = ...) -> None: ...

class Override(_message.Message):
    __slots__ = ("op_type", "name", "exclude", "activations", "weights", "result_range", "scheme")
    OP_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_RANGE_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    op_type: _containers.RepeatedScalarFieldContainer[str]
    name: _containers.RepeatedScalarFieldContainer[str]
    exclude: bool
    activations: Activations
    weights: Weights
    result_range: Range
    scheme: str
    def __init__(self, op_type: _Optional[_Iterable[str]] = ..., name: _Optional[_Iterable[str]] = ..., exclude: bool = ..., activations: _Optional[_Union[Activations, _Mapping]] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ..., result_range: _Optional[_Union[Range, _Mapping]] = ..., scheme: _Optional[str] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ("min", "max")
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    min: float
    max: float
    def __init__(self, min: _Optional[float] = ..., max: _Optional[float] = ...) -> None: ...

class Activations(_message.Message):
    __slots__ = ("type", "symmetric", "granularity", "calibration", "percentile", "range", "move_outliers", "outlier_strength", "float_channels", "centre")
    class Granularity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PER_TENSOR: _ClassVar[Activations.Granularity]
        PER_TOKEN: _ClassVar[Activations.Granularity]
    PER_TENSOR: Activations.Granularity
    PER_TOKEN: Activations.Granularity
    class Calibration(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MSE: _ClassVar[Activations.Calibration]
        MINMAX: _ClassVar[Activations.Calibration]
        PERCENTILE: _ClassVar[Activations.Calibration]
        ENTROPY: _ClassVar[Activations.Calibration]
    MSE: Activations.Calibration
    MINMAX: Activations.Calibration
    PERCENTILE: Activations.Calibration
    ENTROPY: Activations.Calibration
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SYMMETRIC_FIELD_NUMBER: _ClassVar[int]
    GRANULARITY_FIELD_NUMBER: _ClassVar[int]
    CALIBRATION_FIELD_NUMBER: _ClassVar[int]
    PERCENTILE_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    MOVE_OUTLIERS_FIELD_NUMBER: _ClassVar[int]
    OUTLIER_STRENGTH_FIELD_NUMBER: _ClassVar[int]
    FLOAT_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    CENTRE_FIELD_NUMBER: _ClassVar[int]
    type: Type
    symmetric: bool
    granularity: Activations.Granularity
    calibration: Activations.Calibration
    percentile: float
    range: Range
    move_outliers: bool
    outlier_strength: float
    float_channels: int
    centre: bool
    def __init__(self, type: _Optional[_Union[Type, str]] = ..., symmetric: bool = ..., granularity: _Optional[_Union[Activations.Granularity, str]] = ..., calibration: _Optional[_Union[Activations.Calibration, str]] = ..., percentile: _Optional[float] = ..., range: _Optional[_Union[Range, _Mapping]] = ..., move_outliers: bool = ..., outlier_strength: _Optional[float] = ..., float_channels: _Optional[int] = ..., centre: bool = ...) -> None: ...

class Weights(_message.Message):
    __slots__ = ("type", "symmetric", "granularity", "rounding", "correct_bias", "fold_at_load", "block_size")
    class Granularity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PER_CHANNEL: _ClassVar[Weights.Granularity]
        PER_TENSOR: _ClassVar[Weights.Granularity]
    PER_CHANNEL: Weights.Granularity
    PER_TENSOR: Weights.Granularity
    class Rounding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NEAREST: _ClassVar[Weights.Rounding]
        COMPENSATED: _ClassVar[Weights.Rounding]
    NEAREST: Weights.Rounding
    COMPENSATED: Weights.Rounding
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SYMMETRIC_FIELD_NUMBER: _ClassVar[int]
    GRANULARITY_FIELD_NUMBER: _ClassVar[int]
    ROUNDING_FIELD_NUMBER: _ClassVar[int]
    CORRECT_BIAS_FIELD_NUMBER: _ClassVar[int]
    FOLD_AT_LOAD_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    type: Type
    symmetric: bool
    granularity: Weights.Granularity
    rounding: Weights.Rounding
    correct_bias: bool
    fold_at_load: bool
    block_size: int
    def __init__(self, type: _Optional[_Union[Type, str]] = ..., symmetric: bool = ..., granularity: _Optional[_Union[Weights.Granularity, str]] = ..., rounding: _Optional[_Union[Weights.Rounding, str]] = ..., correct_bias: bool = ..., fold_at_load: bool = ..., block_size: _Optional[int] = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("version", "base", "activations", "weights", "layer_ops", "types", "symmetric_only", "saturates", "quantize_results", "float_bias", "operators", "whole_blocks", "lowering", "speeds", "domains", "quantized_ops")
    class Operators(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        QDQ: _ClassVar[Target.Operators]
        QDQ_WHERE_FUSED: _ClassVar[Target.Operators]
        INTEGER: _ClassVar[Target.Operators]
    QDQ: Target.Operators
    QDQ_WHERE_FUSED: Target.Operators
    INTEGER: Target.Operators
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LAYER_OPS_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    SYMMETRIC_ONLY_FIELD_NUMBER: _ClassVar[int]
    SATURATES_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_RESULTS_FIELD_NUMBER: _ClassVar[int]
    FLOAT_BIAS_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    LOWERING_FIELD_NUMBER: _ClassVar[int]
    SPEEDS_FIELD_NUMBER: _ClassVar[int]
    DOMAINS_FIELD_NUMBER: _ClassVar[int]
    QUANTIZED_OPS_FIELD_NUMBER: _ClassVar[int]
    version: int
    base: str
    activations: Activations
    weights: Weights
    layer_ops: _containers.RepeatedScalarFieldContainer[str]
    types: _containers.RepeatedScalarFieldContainer[Type]
    symmetric_only: bool
    saturates: bool
    quantize_results: bool
    float_bias: bool
    operators: Target.Operators
    whole_blocks: bool
    lowering: str
    speeds: Speeds
    domains: _containers.RepeatedScalarFieldContainer[str]
    quantized_ops: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., base: _Optional[str] = ..., activations: _Optional[_Union[Activations, _Mapping]] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ..., layer_ops: _Optional[_Iterable[str]] = ..., types: _Optional[_Iterable[_Union[Type, str]]] = ..., symmetric_only: bool = ..., saturates: bool = ..., quantize_results: bool = ..., float_bias: bool = ..., operators: _Optional[_Union[Target.Operators, str]] = ..., whole_blocks: bool = ..., lowering: _Optional[str] = ..., speeds: _Optional[_Union[Speeds, _Mapping]] = ..., domains: _Optional[_Iterable[str]] = ..., quantized_ops: _Optional[_Iterable[str]] = ...) -> None: ...

class Speeds(_message.Message):
    __slots__ = ("float_product", "integer_product", "element", "operator_start")
    FLOAT_PRODUCT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_PRODUCT_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_START_FIELD_NUMBER: _ClassVar[int]
    float_product: float
    integer_product: float
    element: float
    operator_start: float
    def __init__(self, float_product: _Optional[float] = ..., integer_product: _Optional[float] = ..., element: _Optional[float] = ..., operator_start: _Optional[float] = ...) -> None: ...
