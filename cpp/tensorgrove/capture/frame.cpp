#include "tensorgrove/capture/frame.h"

#include <algorithm>

#include "tensorgrove/capture/memory.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::capture {
namespace {

using Numbers = c10::SmallVectorImpl<int64_t>;

int64_t address(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

void describe(const Tensor& tensor, Numbers& numbers) {
  // Integers do not round, and slices of one batch would else need a recording for each offset.
  const bool is_exact = c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
  numbers.append({tensor.dim(), static_cast<int64_t>(tensor.scalar_type()),
                  is_exact ? 0 : static_cast<int64_t>(misalignment_of(tensor)),
                  tensor.requires_grad()});
  for (const int64_t size : tensor.sizes()) numbers.push_back(size);
  for (const int64_t stride : tensor.strides()) numbers.push_back(stride);
}

void describe(const TensorDict& td, Numbers& numbers) {
  const Header& header = td->header;
  numbers.append({-1 - std::ssize(header.batch), td->locked(), header.device.has_value(),
                  address(header.tag.hosted())});
  for (size_t dim = 0; dim < td.dim(); ++dim) {
    const Name name = header.names[dim];
    numbers.append({header.batch[dim].as_int_unchecked(), name ? std::ssize(*name) : -1});
    if (name) numbers.append(name->begin(), name->end());
  }
}

bool is_dense(const TensorDict& td) { return td->kind() == Node::Kind::Dense; }

bool is_ordinary(const Tensor& tensor) {
  void* wrapper = leaf::wrapper_of(tensor);
  return leaf::is_cpu_memory(tensor) && !tensor._fw_grad(0).defined() &&
         (wrapper == nullptr || !host.is_subclass(wrapper));
}

/// Rebuilds values with other tensors, and with `targets` in place of `nodes`.
struct Translation {
  c10::ArrayRef<TensorDict> nodes, targets;
  TensorMap map;

  Entries of(Entries entries, const Trail& trail) const {
    for_each_entry(entries, trail,
                   [&](const Trail& here, Value& value) { value = of(value, here); });
    return entries;
  }
  Value of(const Value& value, const Trail& trail) const {
    if (value.is_tensor()) return map(value.tensor());
    const TensorDict& td = value.node();
    for (size_t at = 0; at < nodes.size(); ++at) {
      if (td.is(nodes[at])) return targets[at];
    }
    if (!td.defined() || !is_dense(td) || td->locked()) return td;
    return make_node(td->header, of(td->entries(), trail));
  }
};

std::vector<TensorDict> empty_like(c10::ArrayRef<TensorDict> nodes) {
  std::vector<TensorDict> made;
  for (const TensorDict& td : nodes) made.push_back(make_node(td->header));
  return made;
}

/// Whether `test` holds for `value` and all in it. The arguments among them are not entered.
bool all_within(const Value& value, c10::ArrayRef<TensorDict> arguments,
                c10::function_ref<bool(const Value&)> test, size_t depth = 0) {
  const auto is_value = [&](const TensorDict& td) { return td.is(value.node()); };
  if (std::ranges::any_of(arguments, is_value)) return true;
  if (depth == kMaxDepth || !test(value)) return false;
  return value.is_tensor() ||
         std::ranges::all_of(value.node()->entries().values(), [&](const Value& own) {
           return all_within(own, arguments, test, depth + 1);
         });
}

/// Where two values first differ, if they do.
std::optional<Path> difference(const Value& one, const Value& other, const Trail& trail) {
  if (one.is_tensor()) {
    if (!other.is_tensor() || !leaf::is_cpu_memory(other.tensor())) return trail.path();
    const Tensor a = one.tensor().detach().contiguous();
    const Tensor b = other.tensor().detach().contiguous();
    const bool is_same = a.sizes() == b.sizes() && a.dtype() == b.dtype() &&
                         same_bits(leaf::bytes(a), leaf::bytes(b), a.nbytes(), a.scalar_type());
    return is_same ? std::nullopt : std::optional(trail.path());
  }
  if (!other.is_node() || !is_dense(other.node())) return trail.path();
  const Entries& entries = one.node()->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    const Key& key = entries.key(at);
    if (auto found = difference(entries.value(at), other.node().get(key), Trail(trail, key)))
      return found;
  }
  for (const Key& key : other.node()->entries().keys()) {
    if (entries.find(key) == nullptr) return Trail(trail, key).path();
  }
  return std::nullopt;
}

}  // namespace

Arguments::Arguments(c10::ArrayRef<Value> values, const Modes& modes)
    : values(values), obstacle(modes.obstacle()) {
  for (const Value& value : values) add(value, modes.has_gradients);
  structure_size_ = signature.size();
  describe_forms(signature);
}

void Arguments::describe_forms(Numbers& numbers) const {
  for (const Tensor& tensor : tensors) describe(tensor, numbers);
  for (const TensorDict& td : nodes) describe(td, numbers);
}

void Arguments::add(const Value& value, bool has_gradients) {
  constexpr size_t kMostTensors = 4096;
  constexpr size_t kMostNodes = 512;
  if (tensors.size() == kMostTensors || nodes.size() == kMostNodes)
    obstacle = "its inputs have too many entries";
  if (!obstacle.empty()) return;
  if (const Tensor& tensor = value.tensor(); tensor.defined()) {
    if (!is_ordinary(tensor)) {
      obstacle = "an input is not a plain CPU tensor";
    } else if (has_gradients && tensor.requires_grad()) {
      obstacle = "an input requires gradients. If none are needed, use torch.no_grad()";
    } else {
      tensors.push_back(tensor);
      signature.push_back(-1);
    }
    return;
  }
  const TensorDict& td = value.node();
  const auto is_same = [&](const TensorDict& other) { return &other->owner() == &td->owner(); };
  if (!td.defined() || !is_dense(td)) {
    obstacle = "an input has non-tensor data, a lazy stack or a store";
  } else if (std::ranges::any_of(nodes, is_same)) {
    obstacle = "one container is among the inputs twice";
  } else {
    nodes.push_back(td);
    const Entries& entries = td->entries();
    signature.push_back(std::ssize(entries));
    for (size_t at = 0; at < entries.size(); ++at) {
      signature.push_back(address(entries.key(at).id()));
      add(entries.value(at), has_gradients);
    }
  }
}

bool Arguments::were_reshaped() const {
  c10::SmallVector<int64_t, 160> now;
  describe_forms(now);
  return c10::IntArrayRef(now) != c10::IntArrayRef(signature).slice(structure_size_);
}

Frame Frame::like(const Arguments& arguments, TensorMap map) {
  const Frame given{.nodes = {arguments.nodes.begin(), arguments.nodes.end()},
                    .results = arguments.values.vec()};
  return given.mapped(map);
}

Values Frame::deliver(c10::ArrayRef<TensorDict> targets, TensorMap map) const {
  const Translation translation{nodes, targets, map};
  for (size_t at = 0; at < nodes.size(); ++at) {
    Entries entries = translation.of(nodes[at]->entries(), Trail());
    if (!targets[at]->locked()) targets[at]->replace(std::move(entries));
  }
  Values values;
  values.reserve(results.size());
  for (const Value& result : results) values.push_back(translation.of(result, Trail()));
  return values;
}

Frame Frame::mapped(TensorMap map) const {
  Frame frame{.nodes = empty_like(nodes)};
  frame.results = deliver(frame.nodes, map);
  return frame;
}

std::string_view Frame::obstacle() const {
  const auto is_plain = [&](const Value& value) {
    return all_within(value, nodes, [](const Value& own) {
      return own.is_tensor() ? is_ordinary(own.tensor())
                             : own.defined() && is_dense(own.node()) && !own.node()->locked();
    });
  };
  const auto has_plain_entries = [&](const TensorDict& td) {
    return is_dense(td) && std::ranges::all_of(td->entries().values(), is_plain);
  };
  if (std::ranges::all_of(results, is_plain) && std::ranges::all_of(nodes, has_plain_entries))
    return {};
  return "an output is neither a plain CPU tensor nor a dense, unlocked container";
}

std::string Frame::difference_from(const Frame& other, size_t outputs) const {
  if (results.size() != other.results.size()) return "the number of outputs";
  for (size_t at = 0; at < results.size() + nodes.size(); ++at) {
    const bool is_result = at < results.size();
    const std::optional<Path> path =
        is_result
            ? difference(results[at], other.results[at], Trail())
            : difference(nodes[at - results.size()], other.nodes[at - results.size()], Trail());
    if (path && !path->empty()) return c10::str("the output ", *path);
    if (path && is_result && at >= outputs) return "the gradient of a parameter";
    if (path) return outputs > 1 ? c10::str("output number ", at) : "the output";
  }
  return {};
}

}  // namespace tensorgrove::capture
