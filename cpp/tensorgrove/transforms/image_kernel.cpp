#include "tensorgrove/transforms/image_kernel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

namespace tensorgrove::transforms {
namespace {

/// The weights that resize one dimension.
class Filter {
 public:
  /// An output is the weighted sum of `count` inputs from `first` on.
  struct Window {
    int64_t first;
    int64_t count;
    size_t first_weight;
  };

  /// Computes the weights, unless it has them from the last call.
  void prepare(int64_t size, int64_t out_size, Interpolation interpolation) {
    if (size == size_ && out_size == std::ssize(windows_) && interpolation == interpolation_)
      return;
    *this = {};
    interpolation_ = interpolation;
    // In single precision, as in ATen, so that both place their windows alike.
    const float scale = static_cast<float>(size) / static_cast<float>(out_size);
    for (int64_t at = 0; at < out_size; ++at) {
      const auto centre = static_cast<float>(scale * (static_cast<double>(at) + 0.5));
      if (interpolation == Interpolation::Nearest) {
        add_nearest(size, scale * static_cast<float>(at));
      } else if (interpolation == Interpolation::NearestExact) {
        add_nearest(size, centre);
      } else {
        add_antialiased(size, centre, std::max(scale, 1.0F));
      }
    }
    size_ = size;
  }

  const Window& window(int64_t at) const { return windows_[at]; }
  const float* weights(const Window& window) const { return &weights_[window.first_weight]; }
  int64_t widest() const { return widest_; }

 private:
  double weight_at(double distance) const {
    const double x = std::abs(distance);
    if (interpolation_ == Interpolation::Bilinear) return std::max(1 - x, 0.0);
    // Keys's cubic, with a = -0.5.
    if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
    return x < 2 ? (((((-0.5 * x) + 2.5) * x) - 4) * x) + 2 : 0;
  }

  void add_nearest(int64_t size, float position) {
    windows_.push_back({std::min(static_cast<int64_t>(position), size - 1), 1, weights_.size()});
    weights_.push_back(1);
  }

  /// `stretch` widens the filter when the image shrinks.
  void add_antialiased(int64_t size, float centre, double stretch) {
    const auto weight = [&](int64_t at) {
      return weight_at((static_cast<double>(at) + 0.5 - centre) / stretch);
    };
    const double reach = (interpolation_ == Interpolation::Bilinear ? 1 : 2) * stretch;
    int64_t first = std::max<int64_t>(static_cast<int64_t>(centre - reach), 0);
    int64_t end = std::min(static_cast<int64_t>(centre + reach) + 1, size);
    while (first < end && weight(first) == 0) ++first;
    while (first < end && weight(end - 1) == 0) --end;
    double total = 0;
    for (int64_t at = first; at < end; ++at) total += weight(at);
    // Among millions of inputs, rounding can put the centre outside them.
    if (total <= 0) return add_nearest(size, centre);
    windows_.push_back({first, end - first, weights_.size()});
    for (int64_t at = first; at < end; ++at)
      weights_.push_back(static_cast<float>(weight(at) / total));
    widest_ = std::max(widest_, end - first);
  }

  int64_t size_ = 0;
  Interpolation interpolation_ = Interpolation::Bilinear;
  std::vector<Window> windows_;
  std::vector<float> weights_;
  int64_t widest_ = 1;
};

// Vectors are passed by reference only: code for different instructions disagrees about registers.
constexpr int64_t kLanes = 8;
using Floats [[gnu::vector_size(32)]] = float;
using Ints [[gnu::vector_size(32)]] = int32_t;
using Bytes [[gnu::vector_size(32)]] = uint8_t;
using Words [[gnu::vector_size(32)]] = uint64_t;
using HalfWords [[gnu::vector_size(16)]] = uint64_t;

struct alignas(sizeof(Floats)) Block {
  Floats lanes;
};

constexpr int64_t blocks_for(int64_t count) { return (count + kLanes - 1) / kLanes; }

/// Loads `count` values that are `step` apart. Further lanes repeat the last.
template <class In>
void gather(Floats& to, const In* from, int64_t step, int64_t count) {
  const auto at = [&](int64_t lane) { return from[std::min(lane, count - 1) * step]; };
  if constexpr (std::is_same_v<In, float>) {
    to = Floats{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
  } else {
    to = __builtin_convertvector((Ints{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)}),
                                 Floats);
  }
}

/// Loads eight bytes that are `Step` apart, and touches no memory outside them.
template <int Step>
void load(Floats& to, const uint8_t* from) {
  // Each half of a vector gets the bytes of four pixels, since AVX2 shuffles within halves.
  Words words;
  if constexpr (Step == 1) {
    uint64_t word = 0;
    std::memcpy(&word, from, sizeof(word));
    words = Words{} + word;
  } else {
    HalfWords low;
    HalfWords high;
    std::memcpy(&low, from, sizeof(low));
    std::memcpy(&high, from + (size_t{7} * Step) + 1 - sizeof(high), sizeof(high));
    words = __builtin_shufflevector(low, high, 0, 1, 2, 3);
  }
  constexpr auto kPick = [](int byte) {
    const int pixel = byte / 4;
    const int high_start = Step == 1 ? 16 : 31 - (7 * Step);
    return static_cast<uint8_t>((pixel * Step) + (pixel < 4 ? 0 : high_start));
  };
  const auto bytes = reinterpret_cast<Bytes>(words);
  [&]<int... Byte>(std::integer_sequence<int, Byte...>) {
    const Bytes spread = __builtin_shufflevector(bytes, bytes, kPick(Byte)...);
    to = __builtin_convertvector(reinterpret_cast<Ints>(spread) & 0xff, Floats);
  }(std::make_integer_sequence<int, sizeof(Bytes)>());
}

/// Transposes eight blocks that are `from_step` apart into eight that are `to_step` apart.
void transpose(Block* to, int64_t to_step, const Block* from, int64_t from_step) {
  std::array<Block, kLanes> pairs;
  std::array<Block, kLanes> quads;
#pragma GCC unroll 4
  for (int64_t at = 0; at < kLanes; at += 2) {
    const Floats& a = from[at * from_step].lanes;
    const Floats& b = from[(at + 1) * from_step].lanes;
    pairs[at].lanes = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[at + 1].lanes = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int64_t at = 0; at < kLanes; at += 2) {
    const int64_t first = (at / 4 * 4) + (at % 4 / 2);
    const Floats& a = pairs[first].lanes;
    const Floats& b = pairs[first + 2].lanes;
    quads[at].lanes = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    quads[at + 1].lanes = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int64_t at = 0; at < 4; ++at) {
    const Floats& a = quads[at].lanes;
    const Floats& b = quads[at + 4].lanes;
    to[at * to_step].lanes = __builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
    to[(at + 4) * to_step].lanes = __builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

void write_row(float* to, const Block* row, int64_t count) {
  std::memcpy(to, row, count * sizeof(float));
}

void write_row(uint8_t* to, const Block* row, int64_t count) {
  // Adding this rounds to an integer, with halves to even.
  constexpr float kRounder = 0x1.8p23F;
  const auto* values = reinterpret_cast<const float*>(row);
#pragma omp simd
  for (int64_t at = 0; at < count; ++at) {
    const auto whole = static_cast<int32_t>((values[at] + kRounder) - kRounder);
    // Bicubic interpolation overshoots.
    to[at] = static_cast<uint8_t>(whole < 0 ? 0 : whole > 255 ? 255 : whole);
  }
}

/// `Shuffles` says whether the processor can shuffle a vector's bytes in one instruction.
template <class In, class Out, bool Shuffles>
class PlaneKernel {
 public:
  PlaneKernel(const PlaneOptions& options, const In* from, Out* to)
      : options_(options), from_(from), to_(to) {}

  void convert() const {
    std::vector<Block> row(blocks_for(options_.columns));
    for (int64_t y = 0; y < options_.rows; ++y) {
      read_row(row.data(), y);
      write_row(to_ + (y * options_.columns), row.data(), options_.columns);
    }
  }

  /// Makes eight rows at a time. They are transposed in between, so that the sums along rows are
  /// sums of whole vectors too.
  void resize(const Filter& down, const Filter& across) const {
    const int64_t width = blocks_for(options_.columns);
    const int64_t out_width = blocks_for(options_.out_columns);
    const int64_t slots = down.widest();
    std::vector<Block> memory((slots * width) + (2 * kLanes * (width + out_width)));
    Block* const cached = memory.data();
    Block* const rows = cached + (slots * width);
    Block* const columns = rows + (kLanes * width);
    Block* const out_columns = columns + (kLanes * width);
    Block* const out_rows = out_columns + (kLanes * out_width);
    // Neighbouring windows overlap, so the latest input rows are kept.
    std::vector<int64_t> row_in_slot(slots, -1);
    for (int64_t top = 0; top < options_.out_rows; top += kLanes) {
      const int64_t count = std::min(kLanes, options_.out_rows - top);
      for (int64_t lane = 0; lane < count; ++lane) {
        const Filter::Window window = down.window(top + lane);
        int64_t slot = window.first % slots;
        for (int64_t tap = 0; tap < window.count; ++tap, slot = slot + 1 < slots ? slot + 1 : 0) {
          Block* const row = cached + (slot * width);
          const int64_t y = window.first + tap;
          if (std::exchange(row_in_slot[slot], y) != y) read_row(row, y);
          add_row(rows + (lane * width), row, width, down.weights(window)[tap], tap == 0);
        }
      }
      for (int64_t at = 0; at < width; ++at)
        transpose(columns + (at * kLanes), 1, rows + at, width);
      sum_columns(out_columns, columns, across);
      for (int64_t at = 0; at < out_width; ++at)
        transpose(out_rows + at, out_width, out_columns + (at * kLanes), 1);
      for (int64_t lane = 0; lane < count; ++lane) {
        write_row(to_ + ((top + lane) * options_.out_columns), out_rows + (lane * out_width),
                  options_.out_columns);
      }
    }
  }

 private:
  static void add_row(Block* sum, const Block* row, int64_t width, float weight, bool is_first) {
    if (is_first) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < width; ++at) sum[at].lanes = row[at].lanes * weight;
    } else {
#pragma GCC unroll 4
      for (int64_t at = 0; at < width; ++at) sum[at].lanes += row[at].lanes * weight;
    }
  }

  void sum_columns(Block* to, const Block* columns, const Filter& filter) const {
    for (int64_t x = 0; x < options_.out_columns; ++x) {
      const Filter::Window& window = filter.window(x);
      const float* weights = filter.weights(window);
      const Block* inputs = columns + window.first;
      Floats sum = inputs[0].lanes * weights[0];
      for (int64_t tap = 1; tap < window.count; ++tap) sum += inputs[tap].lanes * weights[tap];
      to[x].lanes = sum;
    }
  }

  /// Row `y` of the image as it is before resizing.
  void read_row(Block* to, int64_t y) const {
    const In* from = from_ + (y * options_.row_stride);
    const int64_t step = options_.column_stride;
    const int64_t whole = options_.columns / kLanes;
    const auto read_whole = [&](auto loader) { read_blocks(to, from, whole, loader); };
    constexpr bool kIsBytes = std::is_same_v<In, uint8_t>;
    if (step == 1 && !kIsBytes) {
      read_whole([](Floats& x, const In* at) { std::memcpy(&x, at, sizeof(x)); });
    } else if ((step == 1 || step == 3) && kIsBytes && Shuffles) {
      if constexpr (kIsBytes && Shuffles) {
        step == 1 ? read_whole([](Floats& x, const In* at) { load<1>(x, at); })
                  : read_whole([](Floats& x, const In* at) { load<3>(x, at); });
      }
    } else {
      read_whole([=](Floats& x, const In* at) { gather(x, at, step, kLanes); });
    }
    if (const int64_t rest = options_.columns % kLanes; rest > 0) {
      read_blocks(to + whole, from + (whole * kLanes * step), 1,
                  [=](Floats& x, const In* at) { gather(x, at, step, rest); });
    }
  }

  template <class Loader>
  void read_blocks(Block* to, const In* from, int64_t count, Loader loader) const {
    const bool scales = options_.scales;
    const bool is_gray = options_.is_gray;
    const int64_t channel = options_.channel_stride;
    const int64_t step = kLanes * options_.column_stride;
    const auto read = [&](Floats& x, const In* at) {
      loader(x, at);
      // For each byte this is x / 255 to the last bit, which x * (1 / 255) is not.
      if (std::is_same_v<Out, float> && scales) x = x * 3.0F * (1.0F / 765);
    };
    for (int64_t at = 0; at < count; ++at) {
      const In* pixels = from + (at * step);
      Floats value;
      read(value, pixels);
      if (is_gray) {
        Floats green;
        Floats blue;
        read(green, pixels + channel);
        read(blue, pixels + (2 * channel));
        value = (value * float{kRedWeight}) + (green * float{kGreenWeight}) +
                (blue * float{kBlueWeight});
        if constexpr (std::is_same_v<Out, uint8_t>)
          value = __builtin_convertvector(__builtin_convertvector(value, Ints), Floats);
      }
      to[at].lanes = value;
    }
  }

  PlaneOptions options_;
  const In* from_;
  Out* to_;
};

template <class Work>
[[gnu::flatten]] void inlined(const Work& work) {
  work(std::false_type());
}

#ifdef __x86_64__
template <class Work>
[[gnu::flatten, gnu::target("avx2")]] void with_avx2(const Work& work) {
  work(std::true_type());
}
#endif

template <class In, class Out>
void run(const PlaneOptions& options, const In* from, Out* to) {
  // A thread mostly resizes images of one size.
  thread_local std::array<Filter, 2> latest;
  Filter& down = latest[0];
  Filter& across = latest[1];
  const bool resizes = options.rows != options.out_rows || options.columns != options.out_columns;
  if (resizes) {
    down.prepare(options.rows, options.out_rows, options.interpolation);
    across.prepare(options.columns, options.out_columns, options.interpolation);
  }
  const auto work = [&](auto shuffles) {
    const PlaneKernel<In, Out, decltype(shuffles)::value> kernel(options, from, to);
    resizes ? kernel.resize(down, across) : kernel.convert();
  };
#ifdef __x86_64__
  if (options.allows_avx2 && __builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  inlined(work);
}

}  // namespace

void transform_plane(const PlaneOptions& options, const uint8_t* from, uint8_t* to) {
  run(options, from, to);
}

void transform_plane(const PlaneOptions& options, const uint8_t* from, float* to) {
  run(options, from, to);
}

void transform_plane(const PlaneOptions& options, const float* from, float* to) {
  run(options, from, to);
}

}  // namespace tensorgrove::transforms
