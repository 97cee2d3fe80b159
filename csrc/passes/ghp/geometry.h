// The windows of global hierarchical pooling (GHP): 3×3, with stride 3 and padding 1.
#pragma once

#include "passes/sample_traversal.h"
#include "passes/smooth_max.h"

namespace chanattn {

inline Index window_count(Index length) { return (length + 2) / 3; }

// The rows or columns of one window that lie inside the plane.
INLINE Range window_span(Index window, Index length) {
  return {std::max<Index>(3 * window - 1, 0), std::min(3 * window + 2, length)};
}

}  // namespace chanattn
