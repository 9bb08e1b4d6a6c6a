#include "envs/adapters/codec.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "runtime/casters.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove::python {
namespace {

/// `tensor` as contiguous CPU memory that can be read.
Tensor in_memory(const Tensor& tensor) {
  if (leaf::is_cpu_memory(tensor) && tensor.is_contiguous()) return tensor;
  Tensor copy = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  if (!leaf::is_cpu_memory(copy))
    fail(ErrorKind::Runtime,
         "a simulator needs the values of its action, and this tensor has none");
  return copy;
}

}  // namespace

Codec::Codec(std::string what, nb::handle layout) : what_(std::move(what)) {
  for (const nb::handle leaf : layout.attr("leaves")) {
    leaves_.push_back({.key = as_path(leaf[0]),
                       .shape = as_sizes(leaf[1]),
                       .dtype = load<std::optional<at::ScalarType>>(leaf[2])});
  }
  root_ = parse(layout.attr("root"), 0);
}

Codec::Part Codec::parse(nb::handle description, size_t depth) {
  if (depth > kMaxDepth)
    fail(ErrorKind::Value, "the ", what_, " space nests deeper than ", kMaxDepth, " levels");
  const std::string kind = as_string(description.attr("kind"));
  Part part;
  if (kind == "dict" || kind == "tuple") {
    part.kind = kind == "dict" ? Kind::Dict : Kind::Tuple;
    for (const nb::handle name : description.attr("names")) part.names.push_back(as_key(name));
    for (const nb::handle child : description.attr("children"))
      part.children.push_back(parse(child, depth + 1));
    TORCH_INTERNAL_ASSERT(part.names.size() == part.children.size());
    return part;
  }
  part.leaf = load<size_t>(description.attr("leaf"));
  Leaf& leaf = leaves_.at(part.leaf);
  TORCH_INTERNAL_ASSERT(leaf.dtype.has_value() == (kind != "object"));
  if (kind == "object") return part;

  part.kind = kind == "array" ? Kind::Array : Kind::Choices;
  part.offset = load<int64_t>(description.attr("offset"));
  part.shape = as_sizes(description.attr("shape"));
  part.dtype = as_dtype(description.attr("dtype"));
  part.counts = as_sizes(description.attr("counts"));
  part.starts = as_sizes(description.attr("starts"));
  part.one_hot = load<bool>(description.attr("one_hot"));
  leaf.is_one_hot = leaf.is_one_hot || part.one_hot;
  const int64_t elements = c10::multiply_integers(part.shape);
  const int64_t extent = part.one_hot ? c10::sum_integers(part.counts) : elements;
  TORCH_INTERNAL_ASSERT(part.offset >= 0 &&
                        part.offset + extent <= c10::multiply_integers(leaf.shape));
  TORCH_INTERNAL_ASSERT(part.kind == Kind::Array
                            ? leaf.dtype == part.dtype
                            : leaf.dtype == at::kLong && std::ssize(part.counts) == elements &&
                                  std::ssize(part.starts) == elements);
  return part;
}

void Codec::refuse(const Part& part, const std::string& problem) const {
  if (part.kind == Kind::Dict || part.kind == Kind::Tuple)
    fail(ErrorKind::Runtime, "the ", what_, " ", problem);
  fail(ErrorKind::Runtime, "the ", what_, " ", leaves_[part.leaf].key, " ", problem);
}

void Codec::Buffers::link() {
  for (Value& value : values) {
    const Tensor& tensor = value.tensor();
    // Actions are only read, and asking to write would copy a storage that is copy-on-write.
    slots.push_back(value.is_tensor() ? Slot{.data = const_cast<std::byte*>(leaf::bytes(tensor)),
                                             .dtype = tensor.scalar_type()}
                                      : Slot{.object = &value});
  }
}

void Codec::allocate(Buffers& buffers) const {
  for (const Leaf& leaf : leaves_)
    buffers.values.emplace_back(leaf.dtype ? leaf::allocate(leaf.shape, *leaf.dtype) : Tensor());
}

void Codec::read_part(const Part& part, nb::handle raw, const Slot* slots) const {
  switch (part.kind) {
    case Kind::Array: {
      std::byte* out = slots[part.leaf].data + (part.offset * c10::elementSize(part.dtype));
      if (const auto problem = read_array(raw, part.shape, part.dtype, out)) refuse(part, *problem);
      return;
    }
    case Kind::Choices:
      return read_choices(part, raw,
                          reinterpret_cast<int64_t*>(slots[part.leaf].data) + part.offset);
    case Kind::Object:
      *slots[part.leaf].object = non_tensor(as_object(raw).deep_copy());
      return;
    case Kind::Dict:
      if (!is_mapping(raw)) refuse(part, c10::str("should be a dict, got ", type_of(raw)));
      for (size_t i = 0; i < part.children.size(); ++i) {
        const nb::object name = to_python(part.names[i]);
        if (PySequence_Contains(raw.ptr(), name.ptr()) != 1)
          refuse(part, c10::str("lacks the key ", Path(part.names[i])));
        read_part(part.children[i], raw[name], slots);
      }
      return;
    case Kind::Tuple:
      if (PySequence_Check(raw.ptr()) == 0 || nb::len(raw) != part.children.size()) {
        refuse(part, c10::str("should be a tuple of ", part.children.size(), ", got ",
                              nb::repr(raw).c_str()));
      }
      for (size_t i = 0; i < part.children.size(); ++i) read_part(part.children[i], raw[i], slots);
  }
}

void Codec::read_choices(const Part& part, nb::handle raw, int64_t* out) const {
  c10::DimVector given(part.counts.size());
  if (given.size() != 1 || !PyLong_CheckExact(raw.ptr()) || !nb::try_cast(raw, given[0])) {
    if (const auto problem =
            read_array(raw, part.shape, at::kLong, reinterpret_cast<std::byte*>(given.data())))
      refuse(part, *problem);
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const int64_t last = part.starts[i] + part.counts[i] - 1;
    if (given[i] < part.starts[i] || given[i] > last)
      refuse(part,
             c10::str("is ", given[i], ", outside its space's ", part.starts[i], " to ", last));
    const int64_t position = given[i] - part.starts[i];
    if (part.one_hot) {
      std::fill_n(out, part.counts[i], 0);
      out[position] = 1;
      out += part.counts[i];
    } else {
      *out++ = position;
    }
  }
}

Value Codec::checked_leaf(const Leaf& leaf, const TensorDict& td) const {
  if (!leaf.dtype) {
    const Value value = td.at(leaf.key, "step");
    return value.is_node() ? value : non_tensor(as_object(to_python(value)));
  }
  const Tensor tensor = td.tensor(leaf.key, "step");
  const c10::IntArrayRef expected = leaf.shape;
  const auto is_scalar = [](c10::IntArrayRef sizes) { return sizes.empty() || sizes.equals({1}); };
  if (tensor.sizes() != expected &&
      (leaf.is_one_hot || !is_scalar(expected) || !is_scalar(tensor.sizes()))) {
    fail(ErrorKind::Runtime, "the ", what_, " ", leaf.key, " has shape ", tensor.sizes(),
         ", but its spec has ", expected,
         leaf.is_one_hot
             ? ". It is one-hot: to give integers, pass categorical_action_encoding=True."
             : "");
  }
  return in_memory(tensor);
}

void Codec::gather(const TensorDict& td, Buffers& buffers) const {
  for (const Leaf& leaf : leaves_) buffers.values.push_back(checked_leaf(leaf, td));
}

nb::object Codec::write_part(const Part& part, const Slot* slots) const {
  if (part.kind == Kind::Object) return unwrapped(*slots[part.leaf].object);
  if (part.kind == Kind::Choices) return write_choices(part, slots[part.leaf]);
  if (part.kind == Kind::Array) {
    const Slot& slot = slots[part.leaf];
    const std::byte* first = slot.data + (part.offset * c10::elementSize(slot.dtype));
    if (slot.dtype == part.dtype) return new_array(first, part.shape, part.dtype);
    const Tensor cast =
        narrowed(at::from_blob(const_cast<std::byte*>(first), part.shape, slot.dtype), part.dtype);
    if (!cast.defined()) refuse(part, "has values that do not fit " + dtype_name(part.dtype));
    return new_array(leaf::bytes(in_memory(cast)), part.shape, part.dtype);
  }
  nb::dict items;
  for (size_t i = 0; i < part.children.size(); ++i)
    items[to_python(part.names[i])] = write_part(part.children[i], slots);
  return part.kind == Kind::Dict ? nb::object(std::move(items)) : nb::tuple(items.values());
}

nb::object Codec::write_choices(const Part& part, const Slot& slot) const {
  c10::DimVector chosen(part.counts.size());
  const auto choose = [&]<class Number>(const Number* given) {
    for (size_t i = 0; i < chosen.size(); ++i) {
      const int64_t width = part.one_hot ? part.counts[i] : 1;
      if (std::any_of(given, given + width,
                      [](Number score) { return std::isnan(static_cast<double>(score)); }))
        refuse(part, "holds NaN");
      const double position =
          part.one_hot ? static_cast<double>(std::max_element(given, given + width) - given)
                       : static_cast<double>(*given);
      if (position < 0 || position >= static_cast<double>(part.counts[i]) ||
          position != std::floor(position)) {
        refuse(part, c10::str("is ", position, ", but must be a whole number from 0 to ",
                              part.counts[i] - 1));
      }
      chosen[i] = static_cast<int64_t>(position) + part.starts[i];
      given += width;
    }
  };
  AT_DISPATCH_V2(slot.dtype, "step", AT_WRAP([&] {
                   choose(reinterpret_cast<const scalar_t*>(slot.data) + part.offset);
                 }),
                 AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool,
                 at::kHalf, at::kBFloat16);
  if (part.shape.empty()) return nb::int_(chosen.front());
  nb::object array =
      new_array(reinterpret_cast<const std::byte*>(chosen.data()), part.shape, at::kLong);
  return part.dtype == at::kLong ? array : array.attr("astype")(dtype_name(part.dtype).c_str());
}

}  // namespace tensorgrove::python
