#pragma once

#include <cstdint>
#include <memory>

#include "ops/reduce/cpu/panels.h"

namespace logitkit::cpu {

/// The exponentials of one unit, each chunk's under its own maxima, between a softmax's two passes.
/// They lie in the output if that is f32. Terms that would leave the cache are not worth keeping.
class Terms {
 public:
  explicit Terms(const Panels& panels)
      : lines_(static_cast<std::int64_t>(panels.padded_lines())),
        area_(Stage::writes_floats_in_place(panels.sweep)
                  ? 0
                  : round_up<std::int64_t>(panels.area(), kMostLanes)),
        memory_(std::make_unique_for_overwrite<Block[]>(panels.chunks * (lines_ + area_) /
                                                        kMostLanes)) {}

  [[nodiscard]] float* maxima(std::int64_t chunk) const {
    return reinterpret_cast<float*>(memory_.get()) + chunk * (lines_ + area_);
  }

  /// A chunk's panel, with the terms as its `y`.
  [[nodiscard]] Panel to_fill(std::int64_t chunk, Panel panel) const {
    if (area_ == 0) return panel;
    panel.y = maxima(chunk) + lines_;
    panel.y_step = panel.width;
    return panel;
  }

  /// The same with the terms as its `x`.
  [[nodiscard]] Panel to_scale(std::int64_t chunk, Panel panel) const {
    const Panel filled = to_fill(chunk, panel);
    panel.x = filled.y;
    panel.x_step = filled.y_step;
    return panel;
  }

 private:
  struct alignas(kMostLanes * sizeof(float)) Block {
    float values[kMostLanes];
  };

  std::int64_t lines_;
  std::int64_t area_;
  std::unique_ptr<Block[]> memory_;
};

}  // namespace logitkit::cpu
