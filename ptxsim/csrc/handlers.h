// What the handlers that semantics.py writes are built from. It is C, which compiles faster.
typedef unsigned long long u64;
typedef unsigned u32;

#define LANES for (int l = 0; l < 32; ++l)
// clang-format off
#define BITS(from, to, v) (((union { from a; to b; }){v}).b)
// clang-format on

static inline float get_f32(u64 v) { return BITS(u32, float, v); }
static inline double get_f64(u64 v) { return BITS(u64, double, v); }
static inline float get_f16(u64 v) { return BITS(unsigned short, _Float16, v); }
static inline float get_bf16(u64 v) { return get_f32(v << 16); }
static inline float get_tf32(u64 v) { return get_f32(v & ~0x1fff); }

static inline u64 put_f32(float v) { return BITS(float, u32, v); }
static inline u64 put_f64(double v) { return BITS(double, u64, v); }
static inline u64 put_f16(float v) { return BITS(_Float16, unsigned short, v); }
static inline u64 put_bf16(float v) {
  u32 bits = put_f32(v);
  return v != v ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float flush(float v) { return __builtin_fabsf(v) < 0x1p-126f ? v * 0 : v; }

// The special-function unit is off by up to one unit, the same for the same input, and exact at
// powers of two.
static inline float approximate(double exact, float input) {
  u32 bits = put_f32(exact);
  int is_plain = (bits & 0x7fffff) && (bits >> 23 & 255) != 255;
  return get_f32(is_plain ? bits + ((u32)put_f32(input) * 2654435761u >> 16) % 3 - 1 : bits);
}

static inline float divide(float a, float b) {
  float size = __builtin_fabsf(b), scale = size > 0x1p126f ? 0.25f : size < 0x1p-126f ? 0x1p24f : 1;
  return a * scale * approximate(1.0 / (b * scale), b);
}

static inline u32 permute(u64 bytes, u32 picks) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, picks >>= 4) {
    u32 byte = bytes >> 8 * (picks & 7) & 255;
    result |= (picks & 8 ? byte >> 7 ? 255 : 0 : byte) << 8 * i;
  }
  return result;
}
