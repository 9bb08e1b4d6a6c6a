#pragma once

#include <vector>

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

namespace tensorgrove::python {

/// Translates between a simulator's nested Python values and the leaves of a container, by a
/// mapping that its adapter declares once. See `Layout` in `tensorgrove/envs/_spaces.py`.
class Codec {
 public:
  /// An entry of the container. With no dtype it holds non-tensor data.
  struct Leaf {
    Path key;
    c10::DimVector shape;
    std::optional<at::ScalarType> dtype;
    /// Whether it has one-hot parts, which set single elements.
    bool starts_zeroed = false;
  };

  /// `leaves` holds (key, shape, dtype) and `root` the outermost part. `what` names the value in
  /// errors.
  Codec(const char* what, nb::handle leaves, nb::handle root);

  c10::ArrayRef<Leaf> leaves() const { return leaves_; }
  /// Appends a new value for each leaf. Nothing is shared with `raw`, which may be reused.
  void read(nb::handle raw, c10::SmallVectorImpl<Value>& values) const;
  /// A new Python value from the leaves in `td`. Throws if one does not have its shape.
  nb::object write(const TensorDict& td) const;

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
  void read_part(const Part& part, nb::handle raw, Value* values) const;
  void read_choices(const Part& part, nb::handle raw, int64_t* out) const;
  Value checked_leaf(const Leaf& leaf, const TensorDict& td) const;
  nb::object write_part(const Part& part, const Value* values) const;
  nb::object write_choices(const Part& part, const Tensor& tensor) const;
  [[noreturn]] void refuse(const Part& part, const std::string& problem) const;

  const char* what_;
  std::vector<Leaf> leaves_;
  Part root_;
};

}  // namespace tensorgrove::python
