// Greedy box suppression. A window's rows are the rows of scores.
#pragma once

#include "elementary.h"
#include "kernel.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// The boxes whose scores pass, as six arrays in scratch. One that is gone has a score of NaN.
class Candidates {
 public:
  Candidates(char* scratch, int64_t capacity)
      : scores_((float*)scratch),
        top_(scores_ + capacity),
        left_(top_ + capacity),
        bottom_(left_ + capacity),
        right_(bottom_ + capacity),
        indices_((int32_t*)(right_ + capacity)) {}

  void collect(const float* boxes, const float* scores, int64_t count, float least) {
    for (int64_t first = 0; first < count; first += kLanes) {
      const int lanes = min<int64_t>(kLanes, count - first);
      if (!any(load_part<F32>(scores + first, 4 * lanes) >= least)) continue;
      for (int64_t i = first; i < first + lanes; ++i) {
        if (!(scores[i] >= least)) continue;
        const float* box = boxes + 4 * i;
        top_[size_] = min(box[0], box[2]), bottom_[size_] = max(box[0], box[2]);
        left_[size_] = min(box[1], box[3]), right_[size_] = max(box[1], box[3]);
        scores_[size_] = scores[i], indices_[size_++] = i;
      }
    }
    store(scores_ + size_, splat<F32>(kGone));
  }

  // Takes out the best one, unless none has a score of at least `least`.
  bool take(float least, float overlap, float sigma, int32_t& index, float& score) {
    F32 peaks = splat<F32>(-kInfinity);
    for (int64_t i = 0; i < size_; i += kLanes) {
      const F32 scores = load<F32>(scores_ + i);
      peaks = scores > peaks ? scores : peaks;
    }
    const int64_t best = find(scores_, size_, Reducer<kReduceMax, float>::lanes(peaks));
    if (!(scores_[best] >= least)) return false;
    index = indices_[best], score = scores_[best];
    scores_[best] = kGone;
    for (int64_t i = 0; i < size_; i += kLanes) {
      const F32 shared = overlaps(best, i);
      F32 scores = load<F32>(scores_ + i);
      if (sigma > 0) scores *= decay(-0.5f / sigma * shared * shared);
      store(scores_ + i, shared > overlap ? splat<F32>(kGone) : scores);
    }
    return true;
  }

 private:
  static constexpr float kGone = __builtin_nanf("");

  // The IoU of one box with a vector of them. An empty box overlaps nothing.
  AR_INLINE F32 overlaps(int64_t one, int64_t first) const {
    const auto shared = [&](const float* low, const float* high) {
      const F32 end = min(load<F32>(high + first), splat<F32>(high[one]));
      return max(end - max(load<F32>(low + first), splat<F32>(low[one])), F32{});
    };
    const F32 areas = (load<F32>(bottom_ + first) - load<F32>(top_ + first)) *
                      (load<F32>(right_ + first) - load<F32>(left_ + first));
    const F32 area = splat<F32>((bottom_[one] - top_[one]) * (right_[one] - left_[one]));
    const F32 both = shared(top_, bottom_) * shared(left_, right_);
    return ((areas > 0) & (area > 0)) ? both / (area + areas - both) : F32{};
  }

  float *scores_, *top_, *left_, *bottom_, *right_;
  int32_t* indices_;
  int64_t size_ = 0;
};

inline void suppress(const SuppressParams& p, Frame& frame, Window window) {
  const float* limits = at<float>(frame, p.limits);
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    Candidates candidates(frame.scratch, p.capacity);
    const float* scores = at<float>(frame, p.scores) + row * p.count;
    candidates.collect(at<float>(frame, p.boxes), scores, p.count, limits[0]);
    int32_t* indices = at<int32_t>(frame, p.output) + row * p.kept;
    float* kept = at<float>(frame, p.kept_scores) + row * p.kept;
    int64_t i = 0;
    while (i < p.kept && candidates.take(limits[0], limits[1], limits[2], indices[i], kept[i])) ++i;
    for (; i < p.kept; ++i) indices[i] = -1, kept[i] = 0;
  }
}

}  // namespace
}  // namespace armrun
