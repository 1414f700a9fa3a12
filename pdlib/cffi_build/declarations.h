/* The part of oneDNN's C API that pdlib calls. tests/core/test_declarations.py checks it against the headers. */

/* Types */
typedef struct dnnl_engine *dnnl_engine_t;
typedef struct dnnl_stream *dnnl_stream_t;
typedef struct dnnl_memory *dnnl_memory_t;
typedef struct dnnl_memory_desc *dnnl_memory_desc_t;
typedef const struct dnnl_memory_desc *const_dnnl_memory_desc_t;
typedef struct dnnl_primitive *dnnl_primitive_t;
typedef const struct dnnl_primitive *const_dnnl_primitive_t;
typedef struct dnnl_primitive_desc *dnnl_primitive_desc_t;
typedef const struct dnnl_primitive_desc *const_dnnl_primitive_desc_t;
typedef struct dnnl_primitive_attr *dnnl_primitive_attr_t;
typedef const struct dnnl_primitive_attr *const_dnnl_primitive_attr_t;
typedef struct dnnl_post_ops *dnnl_post_ops_t;
typedef const struct dnnl_post_ops *const_dnnl_post_ops_t;
typedef int64_t dnnl_dim_t;
typedef dnnl_dim_t dnnl_dims_t[12];
typedef struct { int arg; dnnl_memory_t memory; } dnnl_exec_arg_t;
typedef struct {
    int major; int minor; int patch; const char *hash; unsigned cpu_runtime; unsigned gpu_runtime;
} dnnl_version_t;

/* Constants */
typedef enum {
    dnnl_success = 0, dnnl_out_of_memory = 1, dnnl_invalid_arguments = 2, dnnl_unimplemented = 3,
    dnnl_last_impl_reached = 4
} dnnl_status_t;
typedef enum { dnnl_cpu = 1 } dnnl_engine_kind_t;
typedef enum { dnnl_scratchpad_mode_user = 1 } dnnl_scratchpad_mode_t;
typedef enum { dnnl_f16 = 1, dnnl_bf16 = 2, dnnl_f32 = 3, dnnl_s32 = 4, dnnl_s8 = 5, dnnl_u8 = 6 } dnnl_data_type_t;
typedef enum { dnnl_blocked = 2 } dnnl_format_kind_t;
typedef enum { dnnl_format_tag_any = 1, dnnl_a = 2 } dnnl_format_tag_t;
typedef enum {
    dnnl_fpmath_mode_strict = 0, dnnl_fpmath_mode_bf16 = 1, dnnl_fpmath_mode_f16 = 2, dnnl_fpmath_mode_any = 3,
    dnnl_fpmath_mode_tf32 = 4
} dnnl_fpmath_mode_t;
typedef enum {
    dnnl_forward_training = 64, dnnl_forward_inference = 96, dnnl_backward = 128, dnnl_backward_data = 160,
    dnnl_backward_weights = 192
} dnnl_prop_kind_t;
typedef enum {
    dnnl_convolution_direct = 1, dnnl_deconvolution_direct = 10, dnnl_eltwise_relu = 32, dnnl_eltwise_tanh = 33,
    dnnl_eltwise_elu = 34, dnnl_eltwise_square = 35, dnnl_eltwise_abs = 36, dnnl_eltwise_sqrt = 37,
    dnnl_eltwise_linear = 38, dnnl_eltwise_soft_relu = 39, dnnl_eltwise_hardsigmoid = 40, dnnl_eltwise_logistic = 41,
    dnnl_eltwise_exp = 42, dnnl_eltwise_gelu_tanh = 43, dnnl_eltwise_swish = 44, dnnl_eltwise_log = 45,
    dnnl_eltwise_clip = 46, dnnl_eltwise_clip_v2 = 47, dnnl_eltwise_pow = 48, dnnl_eltwise_gelu_erf = 49,
    dnnl_eltwise_round = 50, dnnl_eltwise_mish = 51, dnnl_eltwise_hardswish = 52,
    dnnl_eltwise_relu_use_dst_for_bwd = 0x100, dnnl_eltwise_tanh_use_dst_for_bwd = 0x101,
    dnnl_eltwise_elu_use_dst_for_bwd = 0x102, dnnl_eltwise_sqrt_use_dst_for_bwd = 0x103,
    dnnl_eltwise_logistic_use_dst_for_bwd = 0x104, dnnl_eltwise_exp_use_dst_for_bwd = 0x105,
    dnnl_eltwise_clip_v2_use_dst_for_bwd = 0x106, dnnl_pooling_max = 0x1ff, dnnl_pooling_avg_include_padding = 0x2ff,
    dnnl_pooling_avg_exclude_padding = 0x3ff, dnnl_lrn_across_channels = 0xaff, dnnl_lrn_within_channel = 0xbff,
    dnnl_binary_add = 0x1fff0, dnnl_binary_mul = 0x1fff1, dnnl_binary_max = 0x1fff2, dnnl_binary_min = 0x1fff3,
    dnnl_binary_div = 0x1fff4, dnnl_binary_sub = 0x1fff5, dnnl_binary_ge = 0x1fff6, dnnl_binary_gt = 0x1fff7,
    dnnl_binary_le = 0x1fff8, dnnl_binary_lt = 0x1fff9, dnnl_binary_eq = 0x1fffa, dnnl_binary_ne = 0x1fffb,
    dnnl_resampling_nearest = 0x2fff0, dnnl_resampling_linear = 0x2fff1, dnnl_reduction_max = 0x2fff2,
    dnnl_reduction_min = 0x2fff3, dnnl_reduction_sum = 0x2fff4, dnnl_reduction_mul = 0x2fff5,
    dnnl_reduction_mean = 0x2fff6, dnnl_reduction_norm_lp_max = 0x2fff7, dnnl_reduction_norm_lp_sum = 0x2fff8,
    dnnl_reduction_norm_lp_power_p_max = 0x2fff9, dnnl_reduction_norm_lp_power_p_sum = 0x2fffa,
    dnnl_softmax_accurate = 0x30000, dnnl_softmax_log = 0x30001
} dnnl_alg_kind_t;
typedef enum {
    dnnl_use_global_stats = 1, dnnl_use_scale = 2, dnnl_use_shift = 4, dnnl_fuse_norm_relu = 8
} dnnl_normalization_flags_t;
typedef enum { dnnl_rnn_flags_diff_weights_overwrite = 1 } dnnl_rnn_flags_t;
typedef enum {
    dnnl_unidirectional_left2right = 1, dnnl_unidirectional_right2left = 2, dnnl_bidirectional_concat = 3,
    dnnl_bidirectional_sum = 4
} dnnl_rnn_direction_t;
typedef enum {
    dnnl_query_impl_info_str = 8, dnnl_query_workspace_md = 135, dnnl_query_scratchpad_md = 136,
    dnnl_query_exec_arg_md = 255, dnnl_query_ndims_s32 = 0x100, dnnl_query_strides = 14, dnnl_query_padded_dims = 0x104,
    dnnl_query_format_kind = 0x106, dnnl_query_inner_nblks_s32 = 0x107, dnnl_query_inner_blks = 0x108,
    dnnl_query_inner_idxs = 0x109
} dnnl_query_t;
typedef enum {
    dnnl_cpu_isa_default = 0, dnnl_cpu_isa_sse41 = 1, dnnl_cpu_isa_avx = 3, dnnl_cpu_isa_avx2 = 7,
    dnnl_cpu_isa_avx2_vnni = 15, dnnl_cpu_isa_avx2_vnni_2 = 31, dnnl_cpu_isa_avx512_core = 39,
    dnnl_cpu_isa_avx512_core_vnni = 103, dnnl_cpu_isa_avx512_core_bf16 = 231, dnnl_cpu_isa_avx512_core_fp16 = 0x1ef,
    dnnl_cpu_isa_avx512_core_amx = 0xfef, dnnl_cpu_isa_avx512_core_amx_fp16 = 0x1fef
} dnnl_cpu_isa_t;

#define DNNL_ARG_SRC 1
#define DNNL_ARG_SRC_LAYER 1
#define DNNL_ARG_SRC_ITER 2
#define DNNL_ARG_SRC_ITER_C 3
#define DNNL_ARG_AUGRU_ATTENTION 4
#define DNNL_ARG_DST 17
#define DNNL_ARG_DST_LAYER 17
#define DNNL_ARG_DST_ITER 18
#define DNNL_ARG_DST_ITER_C 19
#define DNNL_ARG_WEIGHTS 33
#define DNNL_ARG_WEIGHTS_LAYER 33
#define DNNL_ARG_WEIGHTS_ITER 34
#define DNNL_ARG_WEIGHTS_PEEPHOLE 35
#define DNNL_ARG_WEIGHTS_PROJECTION 36
#define DNNL_ARG_BIAS 41
#define DNNL_ARG_SCALE 51
#define DNNL_ARG_SHIFT 52
#define DNNL_ARG_DIFF_SRC 129
#define DNNL_ARG_DIFF_SRC_LAYER 129
#define DNNL_ARG_DIFF_SRC_ITER 130
#define DNNL_ARG_DIFF_SRC_ITER_C 131
#define DNNL_ARG_DIFF_AUGRU_ATTENTION 132
#define DNNL_ARG_DIFF_DST 145
#define DNNL_ARG_DIFF_DST_LAYER 145
#define DNNL_ARG_DIFF_DST_ITER 146
#define DNNL_ARG_DIFF_DST_ITER_C 147
#define DNNL_ARG_DIFF_WEIGHTS 161
#define DNNL_ARG_DIFF_WEIGHTS_LAYER 161
#define DNNL_ARG_DIFF_WEIGHTS_ITER 162
#define DNNL_ARG_DIFF_WEIGHTS_PEEPHOLE 163
#define DNNL_ARG_DIFF_WEIGHTS_PROJECTION 164
#define DNNL_ARG_DIFF_BIAS 169
#define DNNL_ARG_DIFF_SCALE 255
#define DNNL_ARG_DIFF_SHIFT 256
#define DNNL_ARG_SRC_0 1
#define DNNL_ARG_SRC_1 2
#define DNNL_ARG_SRC_2 3
#define DNNL_ARG_MEAN 49
#define DNNL_ARG_VARIANCE 50
#define DNNL_ARG_WORKSPACE 64
#define DNNL_ARG_SCRATCHPAD 80
#define DNNL_ARG_MULTIPLE_SRC 1024
#define DNNL_ARG_ATTR_SCALES 4096
#define DNNL_ARG_ATTR_ZERO_POINTS 8192
#define DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE 32768
#define DNNL_RUNTIME_OMP 2

/* Short names */
typedef const_dnnl_memory_desc_t md;
typedef const_dnnl_primitive_attr_t attr;
typedef const_dnnl_primitive_desc_t pd;
typedef dnnl_primitive_desc_t *pd_out;
typedef dnnl_engine_t engine;
typedef const dnnl_dim_t *dims;
typedef dnnl_status_t status;
typedef dnnl_prop_kind_t prop;
typedef dnnl_alg_kind_t alg;

/* The library */
const dnnl_version_t *dnnl_version(void);
dnnl_cpu_isa_t dnnl_get_effective_cpu_isa(void);
const char *dnnl_status2str(status);
const char *dnnl_fmt_tag2str(dnnl_format_tag_t);
status dnnl_get_primitive_cache_capacity(int *);
status dnnl_set_primitive_cache_capacity(int);
status dnnl_engine_create(dnnl_engine_t *, dnnl_engine_kind_t, size_t);
status dnnl_engine_destroy(engine);
status dnnl_stream_create(dnnl_stream_t *, engine, unsigned);
status dnnl_stream_destroy(dnnl_stream_t);

/* Memory */
status dnnl_memory_desc_create_with_strides(dnnl_memory_desc_t *, int, dims, dnnl_data_type_t, dims);
status dnnl_memory_desc_create_with_tag(dnnl_memory_desc_t *, int, dims, dnnl_data_type_t, dnnl_format_tag_t);
status dnnl_memory_desc_clone(dnnl_memory_desc_t *, md);
status dnnl_memory_desc_destroy(dnnl_memory_desc_t);
status dnnl_memory_desc_query(md, dnnl_query_t, void *);
int dnnl_memory_desc_equal(md, md);
size_t dnnl_memory_desc_get_size(md);
status dnnl_memory_create(dnnl_memory_t *, md, engine, void *);
status dnnl_memory_set_data_handle(dnnl_memory_t, void *);
status dnnl_memory_destroy(dnnl_memory_t);

/* Attributes */
status dnnl_primitive_attr_create(dnnl_primitive_attr_t *);
status dnnl_primitive_attr_destroy(dnnl_primitive_attr_t);
status dnnl_primitive_attr_set_scratchpad_mode(dnnl_primitive_attr_t, dnnl_scratchpad_mode_t);
status dnnl_primitive_attr_set_fpmath_mode(dnnl_primitive_attr_t, dnnl_fpmath_mode_t);
status dnnl_primitive_attr_set_scales_mask(dnnl_primitive_attr_t, int, int);
status dnnl_primitive_attr_set_zero_points_mask(dnnl_primitive_attr_t, int, int);
status dnnl_primitive_attr_set_post_ops(dnnl_primitive_attr_t, const_dnnl_post_ops_t);
status dnnl_primitive_attr_set_rnn_data_qparams(dnnl_primitive_attr_t, float, float);
status dnnl_primitive_attr_set_rnn_weights_qparams(dnnl_primitive_attr_t, dnnl_dim_t, int, const float *);
status dnnl_primitive_attr_set_rnn_weights_projection_qparams(dnnl_primitive_attr_t, dnnl_dim_t, int, const float *);
status dnnl_post_ops_create(dnnl_post_ops_t *);
status dnnl_post_ops_destroy(dnnl_post_ops_t);
status dnnl_post_ops_append_sum(dnnl_post_ops_t, float, int32_t, dnnl_data_type_t);
status dnnl_post_ops_append_eltwise(dnnl_post_ops_t, alg, float, float);
status dnnl_post_ops_append_binary(dnnl_post_ops_t, alg, md);
status dnnl_post_ops_append_prelu(dnnl_post_ops_t, int);

/* Descriptors and primitives */
status dnnl_primitive_desc_next_impl(dnnl_primitive_desc_t);
status dnnl_primitive_desc_clone(pd_out, pd);
status dnnl_primitive_desc_destroy(dnnl_primitive_desc_t);
status dnnl_primitive_desc_query(pd, dnnl_query_t, int, void *);
md dnnl_primitive_desc_query_md(pd, dnnl_query_t, int);
status dnnl_primitive_create(dnnl_primitive_t *, pd);
status dnnl_primitive_get_primitive_desc(const_dnnl_primitive_t, pd *);
status dnnl_primitive_execute(const_dnnl_primitive_t, dnnl_stream_t, int, const dnnl_exec_arg_t *);
status dnnl_primitive_destroy(dnnl_primitive_t);

/* One function for each kind and pass. Group norm came with oneDNN 3.3. */
status dnnl_reorder_primitive_desc_create(pd_out, md, engine, md, engine, attr);
status dnnl_concat_primitive_desc_create(pd_out, engine, md, int, int, md const *, attr);
status dnnl_sum_primitive_desc_create(pd_out, engine, md, int, const float *, md const *, attr);
status dnnl_binary_primitive_desc_create(pd_out, engine, alg, md, md, md, attr);
status dnnl_convolution_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, md, md, dims, dims, dims, dims,
    attr);
status dnnl_convolution_backward_data_primitive_desc_create(pd_out, engine, alg, md, md, md, dims, dims, dims, dims, pd,
    attr);
status dnnl_convolution_backward_weights_primitive_desc_create(pd_out, engine, alg, md, md, md, md, dims, dims, dims,
    dims, pd, attr);
status dnnl_deconvolution_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, md, md, dims, dims, dims,
    dims, attr);
status dnnl_deconvolution_backward_data_primitive_desc_create(pd_out, engine, alg, md, md, md, dims, dims, dims, dims,
    pd, attr);
status dnnl_deconvolution_backward_weights_primitive_desc_create(pd_out, engine, alg, md, md, md, md, dims, dims, dims,
    dims, pd, attr);
status dnnl_shuffle_forward_primitive_desc_create(pd_out, engine, prop, md, md, int, dnnl_dim_t, attr);
status dnnl_shuffle_backward_primitive_desc_create(pd_out, engine, md, md, int, dnnl_dim_t, pd, attr);
status dnnl_eltwise_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, float, float, attr);
status dnnl_eltwise_backward_primitive_desc_create(pd_out, engine, alg, md, md, md, float, float, pd, attr);
status dnnl_softmax_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, int, attr);
status dnnl_softmax_backward_primitive_desc_create(pd_out, engine, alg, md, md, md, int, pd, attr);
status dnnl_pooling_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, dims, dims, dims, dims, dims,
    attr);
status dnnl_pooling_backward_primitive_desc_create(pd_out, engine, alg, md, md, dims, dims, dims, dims, dims, pd, attr);
status dnnl_prelu_forward_primitive_desc_create(pd_out, engine, prop, md, md, md, attr);
status dnnl_prelu_backward_primitive_desc_create(pd_out, engine, md, md, md, md, md, pd, attr);
status dnnl_lrn_forward_primitive_desc_create(pd_out, engine, prop, alg, md, md, dnnl_dim_t, float, float, float, attr);
status dnnl_lrn_backward_primitive_desc_create(pd_out, engine, alg, md, md, md, dnnl_dim_t, float, float, float, pd,
    attr);
status dnnl_batch_normalization_forward_primitive_desc_create(pd_out, engine, prop, md, md, float, unsigned, attr);
status dnnl_batch_normalization_backward_primitive_desc_create(pd_out, engine, prop, md, md, md, float, unsigned, pd,
    attr);
status dnnl_group_normalization_forward_primitive_desc_create(pd_out, engine, prop, md, md, dnnl_dim_t, float, unsigned,
    attr);
status dnnl_group_normalization_backward_primitive_desc_create(pd_out, engine, prop, md, md, md, dnnl_dim_t, float,
    unsigned, pd, attr);
status dnnl_layer_normalization_forward_primitive_desc_create(pd_out, engine, prop, md, md, md, float, unsigned, attr);
status dnnl_layer_normalization_backward_primitive_desc_create(pd_out, engine, prop, md, md, md, md, float, unsigned,
    pd, attr);
status dnnl_inner_product_forward_primitive_desc_create(pd_out, engine, prop, md, md, md, md, attr);
status dnnl_inner_product_backward_data_primitive_desc_create(pd_out, engine, md, md, md, pd, attr);
status dnnl_inner_product_backward_weights_primitive_desc_create(pd_out, engine, md, md, md, md, pd, attr);
status dnnl_vanilla_rnn_forward_primitive_desc_create(pd_out, engine, prop, alg, dnnl_rnn_direction_t, md, md, md, md,
    md, md, md, unsigned, float, float, attr);
status dnnl_vanilla_rnn_backward_primitive_desc_create(pd_out, engine, prop, alg, dnnl_rnn_direction_t, md, md, md, md,
    md, md, md, md, md, md, md, md, md, md, unsigned, float, float, pd, attr);
status dnnl_lstm_forward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    md, md, md, md, unsigned, attr);
status dnnl_lstm_backward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    md, md, md, md, md, md, md, md, md, md, md, md, md, md, md, unsigned, pd, attr);
status dnnl_gru_forward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    unsigned, attr);
status dnnl_gru_backward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    md, md, md, md, md, md, md, unsigned, pd, attr);
status dnnl_lbr_gru_forward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md,
    md, unsigned, attr);
status dnnl_lbr_gru_backward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md,
    md, md, md, md, md, md, md, md, unsigned, pd, attr);
status dnnl_augru_forward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    md, unsigned, attr);
status dnnl_augru_backward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md, md,
    md, md, md, md, md, md, md, md, md, unsigned, pd, attr);
status dnnl_lbr_augru_forward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md,
    md, md, unsigned, attr);
status dnnl_lbr_augru_backward_primitive_desc_create(pd_out, engine, prop, dnnl_rnn_direction_t, md, md, md, md, md, md,
    md, md, md, md, md, md, md, md, md, md, unsigned, pd, attr);
status dnnl_matmul_primitive_desc_create(pd_out, engine, md, md, md, md, attr);
status dnnl_resampling_forward_primitive_desc_create(pd_out, engine, prop, alg, const float *, md, md, attr);
status dnnl_resampling_backward_primitive_desc_create(pd_out, engine, alg, const float *, md, md, pd, attr);
status dnnl_reduction_primitive_desc_create(pd_out, engine, alg, md, md, float, float, attr);

/* Since 3.4 */
#define dnnl_f8_e5m2 9
#define dnnl_f8_e4m3 10
typedef enum {
    dnnl_accumulation_mode_relaxed = 1, dnnl_accumulation_mode_any = 2, dnnl_accumulation_mode_s32 = 3,
    dnnl_accumulation_mode_f32 = 4, dnnl_accumulation_mode_f16 = 5
} dnnl_accumulation_mode_t;
status dnnl_primitive_attr_set_accumulation_mode(dnnl_primitive_attr_t, dnnl_accumulation_mode_t);
status dnnl_primitive_attr_set_deterministic(dnnl_primitive_attr_t, int);
status dnnl_primitive_attr_set_fpmath_mode_v2(dnnl_primitive_attr_t, dnnl_fpmath_mode_t, int);
status dnnl_primitive_attr_set_scales(dnnl_primitive_attr_t, int, int, int, dims, dnnl_data_type_t);
status dnnl_primitive_attr_set_zero_points(dnnl_primitive_attr_t, int, int, int, dims, dnnl_data_type_t);

/* Since 3.5 */
#define dnnl_s4 11
#define dnnl_u4 12

/* Since 3.6 */
#define DNNL_ARG_ATTR_DROPOUT_MASK 509
#define DNNL_ARG_ATTR_DROPOUT_PROBABILITY 510
#define DNNL_ARG_ATTR_DROPOUT_SEED 511
status dnnl_primitive_attr_set_dropout(dnnl_primitive_attr_t, md);

/* Since 3.7 */
#define dnnl_binary_select 0x1fffc
status dnnl_binary_primitive_desc_create_v2(pd_out, engine, alg, md, md, md, md, attr);

/* Since 3.9 */
#define dnnl_rms_norm 0x20
