#include "envs/adapters/outcome.h"

#include "containers/arguments.h"
#include "envs/adapters/numbers.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

bool is_read(const OutputPort& port, Reading reading) {
  return reading == Reading::Step ||
         (port.role() != Role::Reward && (port.role() != Role::Done || reading != Reading::Reset));
}

/// The position of the lazy group that `key` is in, or the number of those groups.
size_t lazy_group_of(const Outputs& outputs, const Path& key) {
  const auto& groups = outputs.lazy_groups;
  return std::ranges::find(groups, key.front(), &std::pair<Key, int64_t>::first) - groups.begin();
}

Outputs::FlatKeys flat_keys(const Outputs& outputs, const DoneGroup& group, Reading reading) {
  Outputs::FlatKeys flat;
  for (const OutputPort& port : outputs.ports) {
    if (is_read(port, reading)) flat.keys.append(port.key().front(), {});
  }
  const Entries given = flat.keys;
  const auto is_given = [&](const Key& name) { return given.find(name) != nullptr; };
  for (const auto& [name, spec] : group.flags) {
    if (is_given(name.back())) continue;
    flat.keys.append(name.back(), {});
    flat.flags.emplace_back().first = spec->shape();
    for (const Key& source : sources_of_flag(group, name.back(), is_given))
      flat.flags.back().second.push_back(given.slot(source));
  }
  return flat;
}

}  // namespace

Outputs::Outputs(EnvSpecs& specs, nb::handle declared, bool is_final) : levels(specs.levels()) {
  for (const auto& [key, output] : nb::cast<nb::dict>(declared.attr("outputs")))
    ports.emplace_back(specs, as_path(key), output, is_true(declared.attr("copies")));
  const size_t rank = specs.batch_size().size();
  for (const Role role : kRoles) {
    for (const auto& [key, spec] : specs.full(role)->items()) {
      const Composite* group = as_composite(spec);
      if (group != nullptr && group->ragged_dim() == static_cast<int64_t>(rank) &&
          lazy_group_of(*this, key) == lazy_groups.size())
        lazy_groups.emplace_back(key.front(), group->shape()[rank]);
    }
  }
  has_fixed_form = lazy_groups.empty() && std::ranges::all_of(ports, &OutputPort::has_fixed_form);
  const auto plan = specs.plan();
  const auto is_at_root = [](const OutputPort& port) { return port.key().size() == 1; };
  if (!is_final || !has_fixed_form || !std::ranges::all_of(ports, is_at_root) ||
      plan->groups.size() != 1 || !plan->groups.front().prefix.empty())
    return;
  for (const Reading reading : {Reading::Step, Reading::Reset, Reading::ResetWithFlags})
    flat.push_back(flat_keys(*this, plan->groups.front(), reading));
}

inline void Outcome::keep(size_t at, Value value) {
  if (!value.defined() && values_.empty()) return;
  values_.resize(outputs_.ports.size());
  values_[at] = std::move(value);
}

inline void Outcome::read_port(nb::handle raw, size_t at) {
  const OutputPort& port = outputs_.ports[at];
  // `nested_container` reads the entries of lazy groups, agent by agent.
  if (outputs_.has_fixed_form || port.is_ending() ||
      lazy_group_of(outputs_, port.key()) == outputs_.lazy_groups.size())
    keep(at, port.read(raw, lead_, slots_ != nullptr ? slots_ + at : nullptr));
}

const Tensor& Outcome::tensor_of(size_t at) const {
  return at < values_.size() && values_[at].defined() ? values_[at].tensor() : slots_[at].tensor;
}

void Outcome::read(nb::handle raw) {
  for (size_t at = 0; const OutputPort& port : outputs_.ports) {
    if (is_read(port, reading_)) read_port(raw, at);
    ++at;
  }
}

nb::object Outcome::read_frames(int64_t count, c10::function_ref<nb::object()> simulate) {
  const std::vector<OutputPort>& ports = outputs_.ports;
  c10::SmallVector<OutputPort::Sum, 4> sums(ports.size());
  nb::object raw;
  for (bool has_ended = false; count > 0 && !has_ended; --count) {
    raw = simulate();
    for (size_t at = 0; at < ports.size(); ++at) {
      if (ports[at].is_summed()) ports[at].add(raw, lead_, sums[at]);
      if (!ports[at].is_ending()) continue;
      read_port(raw, at);
      // After the last frame the answer is not needed, and on an accelerator it takes a wait.
      if (count == 1) continue;
      const Tensor& flags = tensor_of(at);
      has_ended |=
          flags.numel() == 1 && flags.scalar_type() == at::kBool && leaf::is_cpu_memory(flags)
              ? *leaf::bytes(flags) != std::byte{0}
              : any_set(flags);
    }
  }
  // Observations, which may need rendering, are read for the last frame only.
  for (size_t at = 0; at < ports.size(); ++at) {
    if (ports[at].is_summed()) {
      keep(at, ports[at].read(sums[at], lead_, slots_ != nullptr ? slots_ + at : nullptr));
    } else if (!ports[at].is_ending()) {
      read_port(raw, at);
    }
  }
  return raw;
}

void Outcome::list_ended(int64_t count, std::vector<int64_t>& rows) const {
  for (size_t at = 0; at < outputs_.ports.size(); ++at) {
    if (!outputs_.ports[at].is_ending()) continue;
    const Tensor flags = in_cpu_memory(outputs_.ports[at].key(), tensor_of(at));
    const std::string_view bytes(reinterpret_cast<const char*>(leaf::bytes(flags)), flags.nbytes());
    for (size_t hit = bytes.find(1); hit != std::string_view::npos; hit = bytes.find(1, hit + 1))
      rows.push_back(hit * count / bytes.size());
  }
}

TensorDict Outcome::container(nb::handle raw, Header header) {
  values_.resize(outputs_.ports.size());
  bool is_on_cpu = !header.device || header.device->is_cpu();
  for (size_t at = 0; at < values_.size(); ++at) {
    if (slots_ != nullptr && !values_[at].defined() && is_read(outputs_.ports[at], reading_))
      values_[at] = leaf::clone(leaf::Router(), slots_[at].tensor);
    is_on_cpu = is_on_cpu && (!values_[at].is_tensor() || values_[at].tensor().is_cpu());
  }
  if (outputs_.flat.empty() || !is_on_cpu || !lead_.empty()) return nested_container(raw, header);
  const Outputs::FlatKeys& flat = outputs_.flat[static_cast<size_t>(reading_)];
  Entries entries = flat.keys.blank();
  size_t count = 0;
  for (Value& value : values_) {
    if (value.defined()) entries.value(count++) = std::move(value);
  }
  for (const auto& [shape, sources] : flat.flags) {
    const Tensor flag = leaf::allocate(shape, at::kBool);
    const std::span bytes(leaf::mutable_bytes(flag), flag.nbytes());
    std::ranges::fill(bytes, std::byte{0});
    for (const size_t source : sources) {
      const Tensor& given = entries.value(source).tensor();
      TORCH_CHECK(given.nbytes() == bytes.size() && given.is_contiguous());
      const std::byte* set = leaf::bytes(given);
      for (std::byte& value : bytes) value |= *set++;
    }
    entries.value(count++) = flag;
  }
  return make_node(std::move(header), std::move(entries));
}

TensorDict Outcome::nested_container(nb::handle raw, const Header& header) const {
  const int64_t dim = std::ssize(header.batch);
  std::vector<std::vector<TensorDict>> lazy;
  for (const auto& group : outputs_.lazy_groups) {
    lazy.emplace_back(group.second);
    std::ranges::generate(lazy.back(), [&] { return make_node({.batch = header.batch}); });
  }
  c10::SmallVector<Item, 16> items;
  for (size_t at = 0; at < values_.size(); ++at) {
    const OutputPort& port = outputs_.ports[at];
    if (!is_read(port, reading_)) continue;
    const size_t group = lazy_group_of(outputs_, port.key());
    if (group == lazy.size()) {
      items.push_back({.path = port.key(), .value = values_[at]});
      continue;
    }
    if (port.agents() != lazy[group].size())
      fail(ErrorKind::Value, "the entry ", port.key(),
           " needs a route for each agent, since they differ");
    for (size_t agent = 0; agent < port.agents(); ++agent) {
      const Value part = values_[at].defined() ? values_[at].tensor().select(dim, agent)
                                               : port.read_agent(raw, lead_, agent);
      if (part.defined()) set(lazy[group][agent], Path(PathRef(port.key()).slice(1)), part);
    }
  }
  TensorDict data = make_tensordict(items, header);
  shape_levels(data, outputs_.levels, to_shape(lead_));
  for (size_t at = 0; at < lazy.size(); ++at)
    set(data, outputs_.lazy_groups[at].first, lazy_stack(std::move(lazy[at]), dim));
  return data;
}

}  // namespace tensorgrove::python
