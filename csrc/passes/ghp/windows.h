// The way of walking GHP's windows that suits a shape.
#pragma once

#include <variant>

#include "passes/ghp/channels_first_windows.h"
#include "passes/ghp/small_plane_windows.h"

namespace chanattn {

template <class A>
using GhpWindows =
    std::variant<ChannelsLastWindows<A>, SmallPlaneWindows<A>, ChannelsFirstWindows<A>>;

template <class A>
GhpWindows<A> make_ghp_windows(const Shape& shape) {
  if (shape.channels_last) return ChannelsLastWindows<A>(shape);
  if (SmallPlaneWindows<A>::suits(shape)) return SmallPlaneWindows<A>(shape);
  return ChannelsFirstWindows<A>(shape);
}

}  // namespace chanattn
