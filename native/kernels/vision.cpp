// The kernels for camera images, built once for each vector width.
#include <math.h>

#include "bytes.h"
#include "filter.h"
#include "pack_planes.h"
#include "serial.h"
#include "warp.h"

namespace armrun {
namespace {

// What routines.cl takes from OpenCL C.
#define global
#define INLINE AR_INLINE
#define UNROLL AR_UNROLL
#define PRAGMA(words) _Pragma(#words)
#define UNROLL_BY(count) PRAGMA(GCC unroll count)
#define sqrt sqrtf
#define floor floorf
#define fabs fabsf
#define abs __builtin_abs
#define divide_float(a, b) ((a) / (b))
using uchar = uint8_t;
using ushort = uint16_t;
using uint = uint32_t;

struct Step : RoutineNumbers {
  const uchar *first, *second, *third, *fourth;
  uchar* output;
};

#include "routines.cl"

// A window's rows are runs of `part` items.
int64_t end_of(const RoutineParams& p, Window window) {
  return min<int64_t>(window.row_end * p.part, p.numbers.items);
}

template <void (*Item)(const Step*, ptrdiff_t)>
void routine(const RoutineParams& p, Frame& frame, Window window) {
  const auto bytes = [&](const Ref& ref) { return at<uchar>(frame, ref); };
  const Step s = {p.numbers,      bytes(p.first),  bytes(p.second),
                  bytes(p.third), bytes(p.fourth), bytes(p.output)};
  const ptrdiff_t end = end_of(p, window);
  for (ptrdiff_t i = window.row_begin * p.part; i < end; ++i) Item(&s, i);
}

// `first` through the table `second`.
void look_up(const RoutineParams& p, Frame& frame, Window window) {
  const int64_t begin = window.row_begin * p.part;
  lookup_row(at<uchar>(frame, p.second), at<uchar>(frame, p.first) + begin,
             at<uchar>(frame, p.output) + begin, end_of(p, window) - begin);
}

}  // namespace

#define AR_ROUTINE(name) {#name, erased<RoutineParams, routine<name>>}

extern const Entry AR_EXPORTED(vision)[] = {
    {"filter", erased<FilterParams, filter>},
    {"pack_planes", erased<PackPlanesParams, pack_planes>},
    {"warp", erased<WarpParams, warp>},
    {"integral", erased<RoutineParams, integral>},
    {"look_up", erased<RoutineParams, look_up>},
    {"trace_edges", erased<RoutineParams, trace_edges>},
    {"list_points_uint8", erased<RoutineParams, list_points<uint8_t>>},
    {"list_points_float32", erased<RoutineParams, list_points<float>>},
    AR_ROUTINE(threshold),
    AR_ROUTINE(distance_of),
    AR_ROUTINE(hypotenuse),
    AR_ROUTINE(accumulate),
    AR_ROUTINE(accumulate_squared),
    AR_ROUTINE(histogram),
    AR_ROUTINE(row_moments),
    AR_ROUTINE(row_extremes),
    AR_ROUTINE(fast_scores),
    AR_ROUTINE(canny_scores),
    AR_ROUTINE(roi_pool),
    AR_ROUTINE(lucas_kanade),
    {nullptr, nullptr},
};

}  // namespace armrun
