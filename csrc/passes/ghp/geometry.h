// The windows of global hierarchical pooling (GHP): 3×3, with stride 3 and padding 1.
#pragma once

#include "passes/sample_traversal.h"
#include "passes/smooth_max.h"

namespace chanattn {

// `padding` is that before the first row or column. A band from the middle of a plane has none.
inline Index window_count(Index length, Index padding = 1) { return (length + padding + 1) / 3; }

// The rows or columns of one window that lie inside the plane.
INLINE Range window_span(Index window, Index length, Index padding = 1) {
  return {std::max<Index>(3 * window - padding, 0), std::min(3 * window + 3 - padding, length)};
}

}  // namespace chanattn
