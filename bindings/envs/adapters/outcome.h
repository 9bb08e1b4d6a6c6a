#pragma once

#include "envs/adapters/ports.h"

namespace tensorgrove::python {

/// What a simulator's result is read for.
enum class Reading : uint8_t { Step, Reset, ResetWithFlags };

/// The output ports of an adapter, and the layout of the containers that they fill.
struct Outputs {
  /// `declared` is a `Ports`. With `is_final`, later changes to `specs` do not concern the ports.
  Outputs(EnvSpecs& specs, nb::handle declared, bool is_final);

  /// For outputs that are all tensors at the root: one list of keys that all containers share.
  struct FlatKeys {
    Entries keys;
    /// The flags at its end that no port gives, with the positions of those that they derive from.
    std::vector<std::pair<c10::DimVector, c10::SmallVector<size_t, 2>>> flags;
  };

  std::vector<OutputPort> ports;
  Levels levels;
  /// The groups whose agents differ in keys or shapes, in any role, with the number of agents.
  std::vector<std::pair<Key, int64_t>> lazy_groups;
  /// Whether all outputs are tensors of fixed shapes.
  bool has_fixed_form;
  /// One for each Reading, or none.
  std::vector<FlatKeys> flat;
};

/// The outputs of one step or reset. With `slots`, one for each port, they are written there.
class Outcome {
 public:
  Outcome(const Outputs& outputs, Reading reading, c10::IntArrayRef lead, const Slot* slots)
      : outputs_(outputs), reading_(reading), lead_(lead), slots_(slots) {}

  /// Reads what the simulator returned.
  void read(nb::handle raw);
  /// Calls `simulate` `count` times or until an episode ends, and returns its last result.
  nb::object read_frames(int64_t count, c10::function_ref<nb::object()> simulate);
  /// Appends the position of each row, out of `count`, for each flag that ends its episode.
  void list_ended(int64_t count, std::vector<int64_t>& rows) const;

  /// Whether the slots hold all that was read.
  bool is_in_slots() const { return slots_ != nullptr && values_.empty(); }
  /// All that was read, in a new container. Call it once.
  TensorDict container(nb::handle raw, Header header);

 private:
  void read_port(nb::handle raw, size_t at);
  void keep(size_t at, Value value);
  /// The tensor that holds what was read for that port.
  const Tensor& tensor_of(size_t at) const;
  TensorDict nested_container(nb::handle raw, const Header& header) const;

  const Outputs& outputs_;
  Reading reading_;
  c10::IntArrayRef lead_;
  const Slot* slots_;
  /// Empty, or one for each port: undefined if it is in its slot or has not been read.
  c10::SmallVector<Value, 8> values_;
};

}  // namespace tensorgrove::python
