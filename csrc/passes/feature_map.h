// The one load and the one store of a feature map. Every pass goes through them.
#pragma once

#include <array>

#include "simd/memory.h"

namespace chanattn {

// Neighbouring elements of a sample: channels at one position, or positions in one channel.
template <class Count, bool LanesAreChannels>
struct Cursor {
  static constexpr bool kLanesAreChannels = LanesAreChannels;

  Index offset, first_channel;
  Count count;
  Index ahead = 0;  // How many elements further on to prefetch, in a first visit.

  template <class T>
  INLINE auto elements_of(const T* sample) const {
    if (ahead) prefetch(sample + offset, ahead * sizeof(T));
    return load(sample + offset, count);
  }
  // Each lane's entry in a vector that has one for each channel.
  template <class A>
  INLINE Vec<A> channel(const A* values) const {
    return LanesAreChannels ? load(values + first_channel, count) : splat(values[first_channel]);
  }
};

// Channels at one position, which lie `stride` apart. It only serves to load.
struct StridedCursor : Cursor<int, true> {
  Index stride;

  template <class T>
  INLINE auto elements_of(const T* sample) const {
    T lanes[kLanes<Accumulator<T>>]{};
    for (int c = 0; c < count; ++c) lanes[c] = sample[offset + c * stride];
    return load(lanes);
  }
};

// A prologue or an epilogue maps the values at a cursor to others, and `sample(n)` moves it on by n
// samples. This one does nothing.
struct Unchanged {
  INLINE Unchanged sample(Index) const { return {}; }
  template <class At, class V>
  INLINE V operator()(const At&, V values) const {
    return values;
  }
};

// Consecutive samples of a feature map. Cursors and offsets refer to the first.
template <class T>
class FeatureMap {
 public:
  INLINE FeatureMap(T* data, Index sample_stride) : data_(data), sample_stride_(sample_stride) {}

  INLINE explicit operator bool() const { return data_; }
  INLINE void prefetch_beyond(Index offset, std::uintptr_t bytes = 2048) const {
    prefetch(data_ + offset, bytes);
  }
  INLINE void prefetch_range(Index offset, Index count) const {
    prefetch_all(data_ + offset, count);
  }

 protected:
  T* data_;
  Index sample_stride_;
};

template <class T, class Prologue = Unchanged>
class Reader : public FeatureMap<const T> {
 public:
  INLINE Reader(const T* data, Index sample_stride = 0, Prologue prologue = {})
      : FeatureMap<const T>(data, sample_stride), prologue_(prologue) {}

  INLINE Reader sample(Index n) const {
    return {this->data_ + n * this->sample_stride_, this->sample_stride_, prologue_.sample(n)};
  }

  // Lanes past the cursor's count may hold anything: a pass fills them, and any padding,
  // afterwards.
  template <class At>
  INLINE Vec<Accumulator<T>> load(const At& at) const {
    return prologue_(at, at.elements_of(this->data_));
  }

 private:
  Prologue prologue_;
};

template <class T, class Epilogue = Unchanged>
class Writer : public FeatureMap<T> {
  using V = Vec<Accumulator<T>>;

 public:
  INLINE Writer(T* data, Index sample_stride = 0, Epilogue epilogue = {})
      : FeatureMap<T>(data, sample_stride), epilogue_(epilogue) {}

  INLINE Writer sample(Index n) const {
    return {this->data_ + n * this->sample_stride_, this->sample_stride_, epilogue_.sample(n)};
  }

  // Stores values[i] at cursor(i). All epilogues come first, since they may load, and a load that
  // overlaps a masked store has to wait for it.
  template <int N, class CursorOf>
  INLINE void store_each(const CursorOf& cursor, const V* values) const {
    V results[N];
    unroll<N>([&](auto i) LAMBDA { results[i] = epilogue_(cursor(i), values[i]); });
    unroll<N>([&](auto i) LAMBDA {
      chanattn::store(this->data_ + cursor(i).offset, results[i], cursor(i).count);
    });
  }

  template <class At>
  INLINE void store(const At& at, V values) const {
    store_each<1>([&](int) LAMBDA { return at; }, &values);
  }

 private:
  Epilogue epilogue_;
};

}  // namespace chanattn
