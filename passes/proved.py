"""The built-in rules that `prove_rule` proves. The slow tests hold each to that."""

from graphq.rewrite import Rule

PROVED = frozenset(
    """
    absorb_clamp add_bias_in_kernel add_biases_first add_negated_bias broadcast_bias_apart
    cancel_folded_batch_norm choose_among_sizes clamp_bias clamp_codes concat_codes divide_directly
    drop_cast_to_own_type drop_dropout drop_empty_parts drop_identity drop_idle_clamp drop_neutral_operand
    drop_pad_of_nothing drop_requantize drop_reshape_and_back drop_reshape_to_own_shape drop_second_relu
    drop_shift_by_maximum drop_slice_of_everything drop_transpose_in_place drop_two_negations
    drop_unit_dilations drop_wider_quantizer extend_cache fix_reshape_target
    fold_batch_norm_into_biased_product fold_batch_norm_into_layer fold_bias_into_layer
    fold_bias_into_normalization fold_constant_into_batch_norm fold_pad_into_conv
    fold_scale_into_biased_product fold_scale_into_layer fold_scale_into_normalization
    fold_transpose_into_gemm fuse_gelu fuse_gemm fuse_hard_swish fuse_layer_normalization
    fuse_rms_normalization fuse_rotary fuse_rotary_by_pairs fuse_tanh_gelu gather_with_axis_kept
    keep_weight_float leave_expand_to_broadcasting lower_average_pool lower_conv lower_product
    lower_quantized_conv lower_quantized_product merge_biases merge_casts merge_concats merge_reshapes
    merge_scales merge_slices merge_transposes merge_transposes_around_activation merge_unsqueezes
    multiply_by_reciprocal multiply_without_flattening name_cast_type normalize_gemm pad_codes
    pool_codes_globally pool_globally pool_in_float quantize_after_pooling quantize_before_concat
    raise_quantize regroup_earlier reshape_before_transpose resize_channels_first resize_codes
    rotate_before_splitting rotate_in_part scale_before_bias scale_queries share_grouped_heads
    sink_dequantize split_heads_inside split_heads_inside_with_cache transpose_before_folding
    transpose_channels transpose_without_folding unfold_heads widen_half_layer
    """.split()  # noqa: SIM905
)


def is_built_in(rule: Rule) -> bool:
    function = getattr(rule.function, "func", rule.function)
    return function.__module__.startswith("graphq.passes.")


def is_proved(rule: Rule) -> bool:
    return is_built_in(rule) and rule.name in PROVED
