#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/specs/composite.h"

namespace tensorgrove::python {

/// Tells whether Python objects have changed. Asking costs a few nanoseconds for each, and runs no
/// Python code, so it finds changes that announce themselves to nobody.
class Snapshot {
 public:
  Snapshot() = default;
  /// Each of `sources` is a list or a dict, whose items are compared by `is_same_constant`; a pair
  /// of a dict and one of its keys; a class; a Composite; or a tensor. A tensor outside the CPU's
  /// memory is compared by its version, and others by their bytes.
  explicit Snapshot(nb::handle sources);

  /// Adds one such source, or the value that a dict has for one key.
  void add(nb::handle source);
  void add_entry(nb::handle dict, nb::handle key);

  bool is_current() const;
  void visit(Visitor visitor) const;

 private:
  struct Items {
    nb::object source;
    /// For a dict, keys and values in turn.
    std::vector<nb::object> items;
  };
  struct Entry {
    nb::object dict;
    nb::object key;
    nb::object value;
  };
  struct Class {
    nb::object source;
    unsigned int version;
  };
  struct Values {
    nb::object source;
    std::string bytes;
    uint32_t version;
  };
  struct Specs {
    Ref<Composite> source;
    Ref<Spec> copy;
    /// When the two were last equal.
    mutable uint64_t epoch;
  };

  /// A number that changes whenever one of `dicts_` does, or the dict of one of `entries_`.
  uint64_t dict_version() const;
  bool has_same_dicts() const;

  /// The `dict_version` at which they were last found unchanged.
  mutable std::optional<uint64_t> dicts_seen_;
  std::vector<Items> lists_;
  std::vector<Items> dicts_, unwatched_dicts_;
  std::vector<Entry> entries_, unwatched_entries_;
  std::vector<Class> classes_;
  std::vector<Values> tensors_;
  std::vector<Specs> specs_;
};

}  // namespace tensorgrove::python
