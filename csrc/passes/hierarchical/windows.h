// The way of walking the windows that suits a shape.
#pragma once

#include <variant>

#include "passes/hierarchical/channels_first.h"
#include "passes/hierarchical/small_planes.h"

namespace chanattn {

template <class T>
using Windows = std::variant<ChannelsLastWindows<T>, SmallPlaneWindows<T>, ChannelsFirstWindows<T>>;

template <class T>
Windows<T> make_windows(const Settings& settings) {
  if (settings.shape.channels_last)
    return ChannelsLastWindows<T>(settings, settings.shape.channels);
  if (SmallPlaneWindows<T>::suits(settings.shape)) return SmallPlaneWindows<T>(settings);
  return ChannelsFirstWindows<T>(settings);
}

}  // namespace chanattn
