from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class QuantOverrides(_message.Message):
    __slots__ = ("quant_configs",)
    QUANT_CONFIGS_FIELD_NUMBER: _ClassVar[int]
    quant_configs: _containers.RepeatedCompositeFieldContainer[QuantConfig]
    def __init__(self, quant_configs: _Optional[_Iterable[_Union[QuantConfig, _Mapping]]] = ...) -> None: ...

class QuantConfig(_message.Message):
    __slots__ = ("op_name", "quant_op_name", "fixed_range", "min", "max", "delay", "weight_bits", "activation_bits")
    OP_NAME_FIELD_NUMBER: _ClassVar[int]
    QUANT_OP_NAME_FIELD_NUMBER: _ClassVar[int]
    FIXED_RANGE_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    DELAY_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BITS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_BITS_FIELD_NUMBER: _ClassVar[int]
    op_name: str
    quant_op_name: str
    fixed_range: bool
    min: float
    max: float
    delay: int
    weight_bits: int
    activation_bits: int
    def __init__(self, op_name: _Optional[str] = ..., quant_op_name: _Optional[str] = ..., fixed_range: bool = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., delay: _Optional[int] = ..., weight_bits: _Optional[int] = ..., activation_bits: _Optional[int] = ...) -> None: ...
