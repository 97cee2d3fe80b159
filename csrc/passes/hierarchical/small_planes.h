// Hierarchical pooling of small channels-first planes. Their rows would leave most of a vector
// empty, so they are transposed.
#pragma once

#include "passes/hierarchical/channels_last.h"
#include "passes/tiles.h"

namespace chanattn {

struct NothingAdded {
  template <class At, class V>
  INLINE V plus(const At&, V pooled) const {
    return pooled;
  }
};

template <class T>
class SmallPlaneWindows {
  using A = Wide<T>;
  using V = Vec<A>;
  static constexpr Index L = kLanes<A>, kMostPositions = 17 * 17;

 public:
  static bool suits(const Shape& shape) {
    const bool fills_a_vector = shape.width < L && 4 * shape.width > 3 * L;
    return shape.positions() <= kMostPositions && shape.channels >= L && !fills_a_vector;
  }

  explicit SmallPlaneWindows(const Settings& settings)
      : shape_(settings.shape), windows_(settings, L) {}

  void sum(const T* x, Part part, A* totals, A*) const {
    for_tiles(x, part, [&](Index c, int channels, const A* tile) {
      A sums[L], spare[8 * L];
      windows_.sum(tile, {0, 1}, sums, spare);
      store(totals + c, load(sums), channels);
    });
  }

  void gradient(const T* x, Part part, const A* dvalue, ScaleGradient<T> scaled, T* dx) const {
    const Index positions = shape_.positions();
    for_tiles(x, part, [&](Index first, int channels, const A* tile) {
      prefetch_all(dx + first * positions, L * positions);
      V pooled[kMostPositions];
      A shares[L];
      store(shares, load(dvalue + first, channels));
      windows_.gradient(tile, {0, 1}, shares, NothingAdded{}, (A*)pooled);
      for_runs(channels, {0, positions}, pooled, [=](Index c, Index p, auto count, V run) LAMBDA {
        const Cursor<decltype(count), false> at{(first + c) * positions + p, first + c, count};
        store(dx + at.offset, scaled.plus(at, run), count);
      });
    });
  }

 private:
  template <class F>
  void for_tiles(const T* x, Part part, F&& f) const {
    const Range mine = part.of(ceil_div(shape_.channels, L));
    const Index positions = shape_.positions();
    V tile[kMostPositions];
    for (Index c = mine.begin * L; c < mine.end * L; c += L) {
      const int channels = int(std::min(L, shape_.channels - c));
      gather(x + c * positions, {0, positions, 1}, channels, {0, positions}, tile);
      prefetch_all(x + (c + channels) * positions, L * positions);
      f(c, channels, (const A*)tile);
    }
  }

  Shape shape_;
  ChannelsLastWindows<A> windows_;
};

}  // namespace chanattn
