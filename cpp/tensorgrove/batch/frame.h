#pragma once

#include <span>

#include "tensorgrove/env/env_specs.h"

/// A frame is the memory through which a batch talks to one of its members: a command, and a place
/// for each input and output whose spec has a fixed shape. Other input tensors may follow it, as
/// extras. All else travels beside it, as the rest.
namespace tensorgrove::batch {

inline constexpr size_t kCacheLine = 64;
/// The bytes for extras after the frame of a member that is in another process.
inline constexpr size_t kExtraRoom = size_t{64} * 1024;

enum class Command : uint8_t { Skip, Step, Reset };

/// The start of a frame.
struct Head {
  Command command;
  bool has_input;
  bool select_reset_only;
  /// Set by the member when no other input could matter to its next step.
  bool reads_only_actions;
  /// How much of the room for extras is in use.
  uint32_t extra_size;
};

inline Head& head_of(std::byte* frame) { return *reinterpret_cast<Head*>(frame); }

struct Field {
  Path key;
  c10::DimVector shape;
  at::ScalarType dtype;
  at::Device device;
  /// The bytes of a value, where they lie, and where the flag lies that says if they are there.
  size_t size = 0;
  size_t offset = 0;
  size_t flag = 0;

  bool is_in(const std::byte* frame) const { return frame[flag] != std::byte{0}; }
  void mark(std::byte* frame, bool is_there) const { frame[flag] = std::byte{is_there}; }
  bool operator==(const Field&) const = default;
};

struct FrameLayout {
  explicit FrameLayout(EnvSpecs& specs);

  c10::DimVector batch;
  std::optional<at::Device> device;
  /// The actions come first.
  std::vector<Field> inputs;
  size_t action_count = 0;
  std::vector<Field> outputs;
  Levels levels;
  /// A multiple of the cache line.
  size_t size = 0;

  bool operator==(const FrameLayout&) const = default;
};

/// The frames of several members, whose values are stacked, or that of one, whose values are not.
struct Frames {
  std::span<std::byte* const> list;
  bool is_stacked;
};

/// Which tensors may go into a frame. It has no room for a gradient, a device or a subclass.
enum class Taking : uint8_t { Plain, Any };

/// How many tensors and objects `td` stores, to compare with how many were packed.
size_t count_leaves(const TensorDict& td);

/// Copies those entries of `data` that fit `fields`, and returns their keys.
std::vector<Path> pack(c10::ArrayRef<Field> fields, const TensorDict& data, Frames frames,
                       Taking taking);

/// Writes the tensors of `data` whose keys are not in `packed` after the frames, as far as there is
/// room, and adds their keys to it.
void pack_extras(const FrameLayout& layout, const TensorDict& data, Frames frames,
                 std::vector<Path>& packed);
/// Adds new tensors with the extras of one frame to `data`.
void unpack_extras(const FrameLayout& layout, std::byte* frame, const TensorDict& data);

/// New tensors with the values of those `fields` that `model`, one of the frames, has. The rows of
/// members that were skipped are zero.
TensorDict unpack(const FrameLayout& layout, c10::ArrayRef<Field> fields, Frames frames,
                  const std::byte* model);

}  // namespace tensorgrove::batch
