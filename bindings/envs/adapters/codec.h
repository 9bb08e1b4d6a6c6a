#pragma once

#include <span>
#include <vector>

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

namespace tensorgrove::python {

struct Slot {
  std::byte* data = nullptr;
  at::ScalarType dtype = at::kByte;
  Value* object = nullptr;
};
using Slots = std::span<const Slot>;
struct Outcome {
  bool terminated = false;
  bool truncated = false;
};

/// Translates between a simulator's nested Python values and the leaves of a container, by a
/// mapping that its adapter declares once. See `Layout` in `tensorgrove/envs/_spaces.py`.
class Codec {
 public:
  /// An entry of the container. With no dtype it holds non-tensor data.
  struct Leaf {
    Path key;
    c10::DimVector shape;
    std::optional<at::ScalarType> dtype;
    bool is_one_hot = false;
  };

  /// Leaves with the slots that point into them. It must stay where it is.
  struct Buffers {
    c10::SmallVector<Value, 8> values;
    c10::SmallVector<Slot, 8> slots;

    Buffers() = default;
    Buffers(const Buffers&) = delete;
    Buffers& operator=(const Buffers&) = delete;
    /// Points the slots at the values.
    void link();
  };

  /// `layout` has `leaves`, each (key, shape, dtype), and `root`, the outermost part. `what` names
  /// the value in errors.
  Codec(std::string what, nb::handle layout);

  c10::ArrayRef<Leaf> leaves() const { return leaves_; }
  /// Appends a new, unfilled value for each leaf.
  void allocate(Buffers& buffers) const;
  /// The leaves in `td`. Throws if one does not have its shape.
  void gather(const TensorDict& td, Buffers& buffers) const;

  /// Copies the simulator's value into a slot for each leaf.
  void read(nb::handle raw, const Slot* slots) const { read_part(root_, raw, slots); }
  /// A new value for the simulator, from a slot for each leaf.
  nb::object write(const Slot* slots) const { return write_part(root_, slots); }

 private:
  enum class Kind : uint8_t { Array, Choices, Object, Dict, Tuple };

  /// One piece of the simulator's value. Several may lie side by side in one leaf.
  struct Part {
    Kind kind = Kind::Object;
    size_t leaf = 0;
    /// In elements of the leaf.
    int64_t offset = 0;
    /// The simulator's own shape and dtype.
    c10::DimVector shape;
    at::ScalarType dtype = at::kLong;
    /// For each choice, the number of options and the simulator's value of the first.
    c10::DimVector counts;
    c10::DimVector starts;
    bool one_hot = false;
    std::vector<Key> names;
    std::vector<Part> children;
  };

  Part parse(nb::handle description, size_t depth);
  void read_part(const Part& part, nb::handle raw, const Slot* slots) const;
  void read_choices(const Part& part, nb::handle raw, int64_t* out) const;
  Value checked_leaf(const Leaf& leaf, const TensorDict& td) const;
  nb::object write_part(const Part& part, const Slot* slots) const;
  nb::object write_choices(const Part& part, const Slot& slot) const;
  [[noreturn]] void refuse(const Part& part, const std::string& problem) const;

  std::string what_;
  std::vector<Leaf> leaves_;
  Part root_;
};

}  // namespace tensorgrove::python
