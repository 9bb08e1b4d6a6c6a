#pragma once

#include <iosfwd>
#include <string>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Gives the name of the class that a tag stands for.
using ClassNamer = c10::function_ref<std::string(const Object& tag)>;

/// A summary that reads no data: each leaf as its dtype and the dimensions after the batch, as in
/// `TensorDict(batch_size=[4], fields={a: f32[3], next: {done: bool[1]}})`.
std::string repr(const TensorDict& td, ClassNamer class_name = {});

std::ostream& operator<<(std::ostream& out, const TensorDict& td);

}  // namespace tensorgrove
