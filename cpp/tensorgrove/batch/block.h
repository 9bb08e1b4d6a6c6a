#pragma once

#include <span>

#include "tensorgrove/env/env_specs.h"

/// A block is the memory through which a batch talks to one sub-environment: a header, and a field
/// for each input and output whose spec has a fixed shape. In another process, input tensors that
/// no spec names may follow it inline. All other entries travel beside it, as extras.
namespace tensorgrove::batch {

inline constexpr size_t kCacheLine = 64;
/// The bytes for inline tensors after the block of a sub-environment in another process.
inline constexpr size_t kInlineRoom = size_t{64} * 1024;

enum class Command : uint8_t { Skip, Step, Reset };

/// The start of a block.
struct BlockHeader {
  Command command;
  bool has_input;
  bool select_reset_only;
  /// Set by the sub-environment if its next step needs only the actions, so that the batch can
  /// skip sending the rest.
  bool reads_only_actions;
  /// How much of the room for inline tensors is in use.
  uint32_t inline_size;
};

inline BlockHeader& header_of(std::byte* block) { return *reinterpret_cast<BlockHeader*>(block); }

struct Field {
  Path key;
  c10::DimVector shape;
  at::ScalarType dtype;
  at::Device device;
  /// The size of a value in bytes, its offset in the block, and the offset of a byte that says
  /// whether the block holds one.
  size_t size = 0;
  size_t offset = 0;
  size_t flag = 0;

  bool is_in(const std::byte* block) const { return block[flag] != std::byte{0}; }
  void mark(std::byte* block, bool is_there) const { block[flag] = std::byte{is_there}; }
  bool operator==(const Field&) const = default;
};

struct BlockLayout {
  explicit BlockLayout(EnvSpecs& specs);

  c10::DimVector batch;
  std::optional<at::Device> device;
  /// The actions come first, then the state and the last outputs, and then masks and presets.
  std::vector<Field> inputs;
  size_t action_count = 0;
  /// How many of `inputs` come before the masks and presets.
  size_t usual_count = 0;
  std::vector<Field> outputs;
  Levels levels;
  /// A multiple of the cache line.
  size_t size = 0;

  bool operator==(const BlockLayout&) const = default;
};

/// The blocks of several sub-environments, whose values are stacked, or that of one, whose values
/// are not.
struct Blocks {
  std::span<std::byte* const> list;
  bool is_stacked;
};

/// Which tensors may go into a block. A block holds only bytes, so with `Any` a tensor loses its
/// gradient and its subclass.
enum class TensorFilter : uint8_t { Plain, Any };

/// How many tensors and objects `td` stores, to compare with how many were packed.
size_t count_leaves(const TensorDict& td);

/// Copies those entries of `data` that fit `fields`, and returns their keys.
std::vector<Path> pack(c10::ArrayRef<Field> fields, const TensorDict& data, Blocks blocks,
                       TensorFilter filter);

/// Writes the tensors of `data` whose keys are not in `packed` after the blocks, as far as there is
/// room, and adds their keys to it.
void pack_inline(const BlockLayout& layout, const TensorDict& data, Blocks blocks,
                 std::vector<Path>& packed);
/// Adds new tensors with the inline entries of one block to `data`.
void unpack_inline(const BlockLayout& layout, std::byte* block, const TensorDict& data);

/// Copies `field` of each block to `target`, one after another. Skipped blocks give zeros.
void stack_field(const Field& field, Blocks blocks, std::byte* target);
/// New tensors with the values of those `fields` that `model`, one of the blocks, has.
TensorDict unpack(const BlockLayout& layout, c10::ArrayRef<Field> fields, Blocks blocks,
                  const std::byte* model);
/// Tensors that share the memory of `fields` in `block`.
TensorDict view_fields(const BlockLayout& layout, c10::ArrayRef<Field> fields, std::byte* block);

}  // namespace tensorgrove::batch
