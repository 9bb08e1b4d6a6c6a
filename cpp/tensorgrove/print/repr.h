#pragma once

#include <iosfwd>
#include <string>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

struct PrintOptions {
  /// Show a leaf as its dtype and feature shape, rather than on a line of its own.
  bool compact = true;
  /// Show keys in insertion order, rather than sorted.
  bool in_order = false;
  bool show_batch_size = true;
  bool show_device = true;
  bool show_dtype = true;

  // These apply only if `compact` is false.
  bool show_is_shared = true;
  bool show_shape = true;
  bool show_field_device = true;
  bool show_field_is_shared = true;
  bool show_grad = false;
  bool show_is_contiguous = false;
  bool show_is_view = false;
  bool show_storage_size = false;
  /// The mean and standard deviation, which reads the data.
  bool plain = false;
};

/// By default a summary that reads no data, such as
/// `TensorDict(batch_size=[4], fields={a: f32[3], next: {done: bool[1]}})`.
std::string repr(const TensorDict& td, const PrintOptions& options = {});

/// The one value of non-tensor data, or a list of its first few, cut short if long.
std::string preview(const TensorDict& non_tensor);

std::ostream& operator<<(std::ostream& out, const TensorDict& td);

}  // namespace tensorgrove
