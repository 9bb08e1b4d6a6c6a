#include "tensorgrove/batch/frame.h"

#include <cstring>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/stacked.h"

namespace tensorgrove::batch {
namespace {

size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

void add_field(std::vector<Field>& fields, const Path& key, c10::IntArrayRef shape,
               at::ScalarType dtype, at::Device device) {
  if (std::ranges::count(fields, key, &Field::key) > 0) return;
  fields.push_back({.key = key,
                    .shape = c10::DimVector(shape),
                    .dtype = dtype,
                    .device = device,
                    .size = c10::multiply_integers(shape) * c10::elementSize(dtype)});
}

/// Whether `key` lies in a tensorclass, which travels whole so that it keeps its class.
bool is_in_record(const Composite& specs, PathRef key) {
  for (size_t length = 1; length < key.size(); ++length) {
    if (as_composite(*specs.find(key.slice(0, length)))->tag()) return true;
  }
  return false;
}

void add_fields(std::vector<Field>& fields, const EnvSpecs& specs,
                std::initializer_list<Role> roles, const Path& prefix = {}) {
  for (const Role role : roles) {
    for (const auto& [key, spec] : specs.full(role)->specified_leaves()) {
      if (spec->dtype() && !spec->is_dynamic() && spec->class_name() != "NonTensor" &&
          !is_in_record(*specs.full(role), key))
        add_field(fields, prefix / key, spec->shape(), *spec->dtype(),
                  spec->device().value_or(at::kCPU));
    }
  }
}

bool has_ragged_spec(const EnvSpecs& specs) {
  const auto is_ragged = [](const SpecItem& leaf) {
    return as_stacked(leaf.spec) != nullptr && as_stacked(leaf.spec)->is_ragged();
  };
  return std::ranges::any_of(specs.input()->leaves(), is_ragged) ||
         std::ranges::any_of(specs.output()->leaves(), is_ragged);
}

/// The values of `value` as one run of memory, if it fits `field`.
Tensor as_run(const leaf::Router& router, const Field& field, const Value& value, Frames frames,
              Taking taking) {
  const Tensor& tensor = value.tensor();
  if (!value.is_tensor() || tensor.is_nested() || tensor.scalar_type() != field.dtype) return {};
  c10::IntArrayRef sizes = tensor.sizes();
  if (frames.is_stacked) {
    if (sizes.empty() || std::cmp_not_equal(sizes.front(), frames.list.size())) return {};
    sizes = sizes.slice(1);
  }
  if (sizes != c10::IntArrayRef(field.shape)) return {};
  if (router.direct(tensor)) return tensor.contiguous();
  if (taking == Taking::Plain || tensor.layout() != at::kStrided || tensor.is_meta()) return {};
  Tensor staged = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  return leaf::is_cpu_memory(staged) ? staged : Tensor();
}

}  // namespace

FrameLayout::FrameLayout(EnvSpecs& specs)
    : batch(specs.batch_size()), device(specs.device()), levels(specs.levels()) {
  const StepKeys& keys = step_keys();
  const auto plan = specs.plan();
  needed = plan->keys_of(Role::Action);
  needed.emplace_back(keys.step);
  for (const Path& key : plan->keys_of(Role::State)) {
    needed.push_back(key);
    needed.push_back(Path(keys.next) / key);
  }
  // Lazy stacks cannot be taken apart key by key, and so travel whole.
  if (!has_ragged_spec(specs)) {
    add_fields(inputs, specs, {Role::Action});
    action_count = inputs.size();
    add_fields(inputs, specs, {Role::State, Role::Observation, Role::Done});
    add_fields(inputs, specs, {Role::State}, keys.next);
    add_field(inputs, keys.step, batch, at::kBool, at::kCPU);
    for (const DoneGroup& group : plan->groups) {
      const Spec& flag = *group.flags.front().spec;
      add_field(inputs, group.reset_key, flag.shape(), at::kBool, flag.device().value_or(at::kCPU));
    }
    add_fields(outputs, specs, {Role::Observation, Role::Reward, Role::Done, Role::State});
  }
  // A step may read any observation, also one that has no field.
  for (const Path& key : plan->keys_of(Role::Observation)) {
    if (std::ranges::count(inputs, key, &Field::key) + std::ranges::count(needed, key) == 0)
      needed.push_back(key);
  }
  size_t flag = sizeof(Head);
  size = flag + inputs.size() + outputs.size();
  for (std::vector<Field>* fields : {&inputs, &outputs}) {
    for (Field& field : *fields) {
      field.flag = flag++;
      field.offset = rounded_up(size, alignof(std::max_align_t));
      size = field.offset + field.size;
    }
  }
  size = rounded_up(size, kCacheLine);
}

std::vector<Path> pack(c10::ArrayRef<Field> fields, const TensorDict& data, Frames frames,
                       Taking taking) {
  const leaf::Router router;
  std::vector<Path> packed;
  for (const Field& field : fields) {
    const Tensor run = data.contains(field.key)
                           ? as_run(router, field, data.get(field.key), frames, taking)
                           : Tensor();
    const std::byte* source = run.defined() ? leaf::bytes(run) : nullptr;
    for (std::byte* frame : frames.list) {
      field.mark(frame, run.defined());
      if (source == nullptr) continue;
      if (head_of(frame).command != Command::Skip)
        std::memcpy(frame + field.offset, source, field.size);
      source += field.size;
    }
    if (run.defined()) packed.push_back(field.key);
  }
  return packed;
}

TensorDict unpack(const FrameLayout& layout, c10::ArrayRef<Field> fields, Frames frames,
                  const std::byte* model) {
  const Shape lead = frames.is_stacked ? Shape{std::ssize(frames.list)} : Shape();
  c10::SmallVector<Item, 8> entries;
  for (const Field& field : fields) {
    if (!field.is_in(model)) continue;
    c10::DimVector sizes = pinned(lead);
    sizes.append(field.shape);
    Tensor tensor = leaf::allocate(sizes, field.dtype);
    std::byte* target = leaf::mutable_bytes(tensor);
    for (std::byte* frame : field.size > 0 ? frames.list : frames.list.first(0)) {
      if (head_of(frame).command == Command::Skip) {
        std::memset(target, 0, field.size);
      } else {
        std::memcpy(target, frame + field.offset, field.size);
      }
      target += field.size;
    }
    entries.push_back(
        {.path = field.key,
         .value = field.device.is_cpu() ? std::move(tensor) : tensor.to(field.device)});
  }
  TensorDict data = make_tensordict(
      entries, {.batch = concat(lead, to_shape(layout.batch)), .device = layout.device});
  shape_levels(data, layout.levels, lead);
  return data;
}

}  // namespace tensorgrove::batch
