// The kernels that need no dot products, built once for each vector width.
#include "blend.h"
#include "copy.h"
#include "dynamic_quantize.h"
#include "gather.h"
#include "instructions.h"
#include "kernel.h"
#include "map.h"
#include "pool.h"
#include "reduce.h"
#include "resize.h"
#include "softmax.h"
#include "sort.h"
#include "suppress.h"

// Python finds a map's instruction in the table of kernels, by its name and the type that it takes.
#define AR_INSTRUCTION(name, ...) {name, Kernel((void (*)())threaded<op::__VA_ARGS__>)}

#define AR_ARITHMETIC(lane, T, V)                                                 \
  AR_INSTRUCTION("add " lane, binary<T, op::add<V>>),                             \
      AR_INSTRUCTION("subtract " lane, binary<T, op::subtract<V>>),               \
      AR_INSTRUCTION("subtract swapped " lane, binary<T, op::subtract<V>, true>), \
      AR_INSTRUCTION("multiply " lane, binary<T, op::multiply<V>>),               \
      AR_INSTRUCTION("minimum " lane, binary<T, op::lesser<V>>),                  \
      AR_INSTRUCTION("maximum " lane, binary<T, op::greater<V>>),                 \
      AR_INSTRUCTION("negate " lane, unary<T, op::negate<V>>),                    \
      AR_INSTRUCTION("less " lane, binary<T, op::less<V>>),                       \
      AR_INSTRUCTION("less_equal " lane, binary<T, op::less_equal<V>>),           \
      AR_INSTRUCTION("equal " lane, binary<T, op::equal<V>>),                     \
      AR_INSTRUCTION("not_equal " lane, binary<T, op::not_equal<V>>),             \
      AR_INSTRUCTION("clamp " lane, limit<T>)

#define AR_INTEGER_ARITHMETIC(lane, T, V)                                               \
  AR_ARITHMETIC(lane, T, V), AR_INSTRUCTION("abs " lane, unary<T, op::absolute<V>>),    \
      AR_INSTRUCTION("divide " lane, divide_integers<T, false>),                        \
      AR_INSTRUCTION("remainder " lane, divide_integers<T, true>),                      \
      AR_INSTRUCTION("and " lane, binary<T, op::both<V>>),                              \
      AR_INSTRUCTION("or " lane, binary<T, op::either<V>>),                             \
      AR_INSTRUCTION("xor " lane, binary<T, op::differ<V>>),                            \
      AR_INSTRUCTION("shift_left " lane, binary<T, op::shift_left<V>>),                 \
      AR_INSTRUCTION("shift_right " lane, binary<T, op::shift_right<V>>),               \
      AR_INSTRUCTION("select " lane, select<T>), AR_INSTRUCTION("read " lane, read<T>), \
      AR_INSTRUCTION("write " lane, write<sizeof(T)>)

namespace armrun {

extern const Entry AR_EXPORTED(tensor)[] = {
    {"blend", erased<BlendParams, blend>},
    {"copy", erased<CopyParams, copy>},
    {"gather", erased<GatherParams, gather>},
    {"lookup", erased<LookupParams, lookup>},
    {"map", erased<MapParams, map>},
    {"dynamic_quantize", erased<DynamicQuantizeParams, dynamic_quantize>},
    {"pool", erased<PoolParams, pool>},
    {"reduce", erased<ReduceParams, reduce>},
    {"resize", erased<ResizeParams, resize>},
    {"scan", erased<ReduceParams, scan>},
    {"scatter", erased<ScatterParams, scatter>},
    {"softmax", erased<SoftmaxParams, softmax>},
    {"sort", erased<SortParams, sort>},
    {"suppress", erased<SuppressParams, suppress>},

    {"finish", Kernel((void (*)())finish)},
    AR_ARITHMETIC("float32", float, F32),
    AR_INTEGER_ARITHMETIC("int32", int32_t, I32),
    AR_INTEGER_ARITHMETIC("int64", int64_t, I64),
    AR_INSTRUCTION("read int8", read<int8_t>),
    AR_INSTRUCTION("read uint8", read<uint8_t>),
    AR_INSTRUCTION("read int16", read<int16_t>),
    AR_INSTRUCTION("read uint16", read<uint16_t>),
    AR_INSTRUCTION("read uint32", read_unsigned),
    AR_INSTRUCTION("read float16", read_halves),
    AR_INSTRUCTION("write int8", write<1>),
    AR_INSTRUCTION("write int16", write<2>),
    AR_INSTRUCTION("write float16", write_halves),
    AR_INSTRUCTION("table int16", table<int16_t>),
    AR_INSTRUCTION("table int32", table<int32_t>),
    AR_INSTRUCTION("convert float32 int32", unary<float, saturate_to_int>),
    AR_INSTRUCTION("convert int32 float32", unary<int32_t, to_float>),
    AR_INSTRUCTION("convert float32 int64", unary_lanes<float, int64_t, op::saturate_to_long>),
    AR_INSTRUCTION("convert int64 float32", convert<int64_t, float>),
    AR_INSTRUCTION("convert int32 int64", convert<int32_t, int64_t>),
    AR_INSTRUCTION("convert int64 int32", convert<int64_t, int32_t>),
    AR_INSTRUCTION("leading_zeros int32", unary_lanes<int32_t, int32_t, op::zeros32>),
    AR_INSTRUCTION("leading_zeros int64", unary_lanes<int64_t, int64_t, op::zeros64>),
    AR_INSTRUCTION("high_multiply int32", binary<int32_t, high_multiply>),
    AR_INSTRUCTION("rounding_shift int32", binary<int32_t, rounding_shift>),
    AR_INSTRUCTION("rounding_shift int64", binary<int64_t, op::rounding_shift_long>),
    AR_INSTRUCTION("scale_double int64", binary_lanes<int64_t, op::scale_double>),
    AR_INSTRUCTION("divide float32", binary<float, op::divide>),
    AR_INSTRUCTION("divide swapped float32", binary<float, op::divide, true>),
    AR_INSTRUCTION("prelu float32", binary<float, prelu>),
    AR_INSTRUCTION("abs float32", unary<float, magnitude>),
    AR_INSTRUCTION("sqrt float32", unary<float, square_root>),
    AR_INSTRUCTION("floor float32", unary<float, round_down>),
    AR_INSTRUCTION("ceil float32", unary<float, round_up>),
    AR_INSTRUCTION("round_even float32", unary<float, round_even>),
    AR_INSTRUCTION("round_away float32", unary<float, round_away>),
    AR_INSTRUCTION("hard_swish float32", unary<float, op::hard_swish>),
    AR_INSTRUCTION("exp float32", unary<float, exponential>),
    AR_INSTRUCTION("log float32", unary<float, logarithm>),
    AR_INSTRUCTION("tanh float32", unary<float, hyperbolic_tangent>),
    AR_INSTRUCTION("logistic float32", unary<float, logistic>),
    AR_INSTRUCTION("erf float32", unary<float, error_function>),
    AR_INSTRUCTION("sin float32", unary_lanes<float, float, op::sine>),
    AR_INSTRUCTION("cos float32", unary_lanes<float, float, op::cosine>),
    AR_INSTRUCTION("power float32", binary_lanes<float, op::power>),
    AR_INSTRUCTION("atan2 float32", binary_lanes<float, op::angle>),
    AR_INSTRUCTION("remainder float32", binary_lanes<float, op::remainder>),
    {nullptr, nullptr},
};

}  // namespace armrun
