#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "tensorgrove/capture/kernels.h"

namespace tensorgrove::capture {

/// A recording that is ready to be replayed on buffers of its own. Weights and other tensors from
/// outside are read and written where they lie. Use it from one thread at a time.
class Tape {
 public:
  using Origin = Recording::Block::Origin;

  struct Input {
    /// Has the layout of the recorded input. The caller fills it before a replay.
    Tensor buffer;
    /// Whether a call reads or writes it, and whether one writes it.
    bool is_used = false, is_written = false;
  };
  struct Output {
    /// Holds the value after a replay.
    Tensor view;
    Origin origin;
    /// The position of the input that it is a view of, if it is one.
    size_t input;
  };

  /// What a replay changes outside the tape: external tensors, and random number generators.
  class Effects {
   public:
    bool has_tensors_of(const Effects& other) const;
    bool has_generators_of(const Effects& other) const;

   private:
    friend class Tape;
    struct GeneratorState {
      at::mt19937 engine;
      std::optional<float> next_float;
      std::optional<double> next_double;
    };

    std::vector<std::pair<at::ScalarType, std::vector<std::byte>>> tensors_;
    std::vector<GeneratorState> generators_;
  };

  /// Takes over the calls of a recording that has no refusal.
  explicit Tape(Recording& recording);

  const std::vector<Input>& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  /// The external tensors that it reads or writes, and those that it writes, in order.
  c10::ArrayRef<Tensor> externals() const { return externals_; }
  c10::ArrayRef<Tensor> written() const { return written_; }
  /// Whether the external tensors are still where they were. Ask before each replay.
  bool is_current() const { return guard_.holds(); }
  /// The bytes of external tensors that each replay has to back up.
  size_t backup_size() const;

  /// Returns false, having changed nothing outside, if a branch or a shape would be another than
  /// the recorded one, or if an operator fails. It throws only where it can no longer go back.
  bool replay();
  /// Replays and undoes that. Returns what the effects were, or nothing where `replay` is false.
  std::optional<Effects> rehearse();
  /// The present state of all that a replay changes.
  Effects effects() const;

 private:
  struct Use;

  std::vector<Use> find_uses(const Recording& recording);
  void place_blocks(Recording& recording, c10::ArrayRef<Use> uses);
  void add_steps(const Recording& recording, c10::ArrayRef<Use> uses);
  /// Returns false if it stops early. It throws instead from step `point_of_no_return` on.
  bool run(size_t point_of_no_return) const;
  /// Saves the generators, and that many of the written tensors.
  void save(Effects& effects, size_t tensors) const;
  void restore(const Effects& effects) const;

  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<Tensor> externals_, written_, modified_;
  std::vector<at::Generator> generators_;
  std::vector<c10::Storage> memory_;
  TensorGuard guard_;
  Steps steps_;
  /// The first step with an effect. Unless a guard follows it, no backup is needed.
  size_t first_effect_ = SIZE_MAX;
  /// The steps up to the last such guard, and how many of `written_` they write.
  size_t undoable_steps_ = 0, backed_up_ = 0;
  Effects backup_;
};

}  // namespace tensorgrove::capture
