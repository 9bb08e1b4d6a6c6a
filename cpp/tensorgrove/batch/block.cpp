#include "tensorgrove/batch/block.h"

#include <ATen/ops/from_blob.h>

#include <cstring>

#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/header.h"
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

/// `value` as a contiguous CPU tensor. Undefined if it does not fit `field`.
Tensor as_run(const leaf::Router& router, const Field& field, const Value& value, Blocks blocks,
              TensorFilter filter) {
  const Tensor& tensor = value.tensor();
  if (!value.is_tensor() || tensor.is_nested() || tensor.scalar_type() != field.dtype) return {};
  c10::IntArrayRef sizes = tensor.sizes();
  if (blocks.is_stacked) {
    if (sizes.empty() || std::cmp_not_equal(sizes.front(), blocks.list.size())) return {};
    sizes = sizes.slice(1);
  }
  if (sizes != c10::IntArrayRef(field.shape)) return {};
  if (router.direct(tensor)) return tensor.contiguous();
  if (filter == TensorFilter::Plain || tensor.layout() != at::kStrided || tensor.is_meta())
    return {};
  Tensor staged = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  return leaf::is_cpu_memory(staged) ? staged : Tensor();
}

/// An inline entry is this header, its sizes, the length and the text of each part of its key, and
/// its bytes. One with no dtype is a nested container, and follows its entries.
struct InlineHeader {
  at::ScalarType dtype;
  uint8_t rank;
  uint8_t depth;
};

template <class Plain>
void append(std::string& text, const Plain& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

class InlineWriter {
 public:
  InlineWriter(const BlockLayout& layout, Blocks blocks, std::vector<Path>& packed)
      : start_(layout.size), blocks_(blocks), packed_(packed) {}

  /// Returns whether it wrote any entry of `level`.
  bool write_level(const TensorDict& level, const Trail& trail) {
    const size_t count = packed_.size();
    const Entries entries = loaded(level)->entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      const Trail here(trail, entries.key(at));
      const Value& value = entries.value(at);
      if (value.is_tensor()) {
        write_tensor(here.path(), value.tensor());
      } else if (value.is_nested() && !value.is_lazy() && !value.node()->header.tag) {
        write_nested(here, value.node(), level.dim());
      }
    }
    return packed_.size() > count;
  }

 private:
  c10::IntArrayRef of_row(c10::IntArrayRef sizes) const {
    return sizes.slice(blocks_.is_stacked && !sizes.empty() ? 1 : 0);
  }

  void write_nested(const Trail& trail, const TensorDict& nested, size_t parent_rank) {
    const c10::DimVector batch = pinned(nested.batch_size());
    const std::string header =
        batch.size() > parent_rank
            ? header_of_entry(trail.path(), at::ScalarType::Undefined, of_row(batch))
            : std::string();
    if (header.size() > room_) return;
    room_ -= header.size();
    if (write_level(nested, trail) && !header.empty()) write(header, nullptr, 0);
  }

  void write_tensor(const Path& key, const Tensor& tensor) {
    if (std::ranges::count(packed_, key) > 0 || tensor.is_nested() || router_.hosted(tensor) ||
        tensor.dim() > UINT8_MAX)
      return;
    const Field field{.shape = c10::DimVector(of_row(tensor.sizes())),
                      .dtype = tensor.scalar_type(),
                      .device = at::kCPU};
    const std::string header = header_of_entry(key, field.dtype, field.shape);
    const size_t size = c10::multiply_integers(field.shape) * c10::elementSize(field.dtype);
    if (header.size() + size > room_) return;
    const Tensor run = as_run(router_, field, tensor, blocks_, TensorFilter::Any);
    if (!run.defined()) return;
    room_ -= header.size() + size;
    write(header, leaf::bytes(run), size);
    packed_.push_back(key);
  }

  static std::string header_of_entry(const Path& key, at::ScalarType dtype,
                                     c10::IntArrayRef sizes) {
    std::string header;
    append(header, InlineHeader{.dtype = dtype,
                                .rank = static_cast<uint8_t>(sizes.size()),
                                .depth = static_cast<uint8_t>(key.size())});
    for (const int64_t size : sizes) append(header, size);
    for (const Key& part : key) {
      append(header, part.text().size());
      header += part.text();
    }
    return header;
  }

  /// `rows` has `size` bytes for each block.
  void write(const std::string& header, const std::byte* rows, size_t size) const {
    for (size_t at = 0; at < blocks_.list.size(); ++at) {
      BlockHeader& block = header_of(blocks_.list[at]);
      if (block.command == Command::Skip) continue;
      std::byte* end = blocks_.list[at] + start_ + block.inline_size;
      std::memcpy(end, header.data(), header.size());
      if (size > 0) std::memcpy(end + header.size(), rows + (at * size), size);
      block.inline_size += header.size() + size;
    }
  }

  leaf::Router router_;
  size_t start_;
  Blocks blocks_;
  std::vector<Path>& packed_;
  size_t room_ = kInlineRoom;
};

TensorDict assemble(const BlockLayout& layout, std::span<Item> entries, const Shape& lead) {
  TensorDict data = make_tensordict(
      entries, {.batch = concat(lead, to_shape(layout.batch)), .device = layout.device});
  shape_levels(data, layout.levels, lead);
  return data;
}

}  // namespace

BlockLayout::BlockLayout(EnvSpecs& specs)
    : batch(specs.batch_size()), device(specs.device()), levels(specs.levels()) {
  const StepKeys& keys = step_keys();
  const auto plan = specs.plan();
  // Lazy stacks cannot be taken apart key by key, and so travel whole.
  if (!has_ragged_spec(specs)) {
    add_fields(inputs, specs, {Role::Action});
    action_count = inputs.size();
    add_fields(inputs, specs, {Role::State, Role::Observation, Role::Done});
    usual_count = inputs.size();
    add_fields(inputs, specs, {Role::State}, keys.next);
    add_field(inputs, keys.step, batch, at::kBool, at::kCPU);
    for (const DoneGroup& group : plan->groups) {
      const Spec& flag = *group.flags.front().spec;
      add_field(inputs, group.reset_key, flag.shape(), at::kBool, flag.device().value_or(at::kCPU));
    }
    add_fields(outputs, specs, {Role::Observation, Role::Reward, Role::Done, Role::State});
  }
  size_t flag = sizeof(BlockHeader);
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

size_t count_leaves(const TensorDict& td) {
  size_t count = 0;
  for_each_stored(td, [&](const Trail&, const Value&) { ++count; });
  return count;
}

std::vector<Path> pack(c10::ArrayRef<Field> fields, const TensorDict& data, Blocks blocks,
                       TensorFilter filter) {
  const leaf::Router router;
  std::vector<Path> packed;
  for (const Field& field : fields) {
    const Tensor run = data.contains(field.key)
                           ? as_run(router, field, data.get(field.key), blocks, filter)
                           : Tensor();
    const std::byte* source = run.defined() ? leaf::bytes(run) : nullptr;
    for (std::byte* block : blocks.list) {
      field.mark(block, run.defined());
      if (source == nullptr) continue;
      if (header_of(block).command != Command::Skip)
        std::memcpy(block + field.offset, source, field.size);
      source += field.size;
    }
    if (run.defined()) packed.push_back(field.key);
  }
  return packed;
}

void pack_inline(const BlockLayout& layout, const TensorDict& data, Blocks blocks,
                 std::vector<Path>& packed) {
  if (!data->is_lazy()) InlineWriter(layout, blocks, packed).write_level(data, Trail());
}

void unpack_inline(const BlockLayout& layout, std::byte* block, const TensorDict& data) {
  std::string_view left(reinterpret_cast<const char*>(block + layout.size),
                        header_of(block).inline_size);
  const auto take = [&](size_t size) {
    TORCH_CHECK(size <= left.size(), "the extra inputs of an environment are cut short");
    return std::exchange(left, left.substr(size)).substr(0, size);
  };
  const auto read = [&](void* out, size_t size) { take(size).copy(static_cast<char*>(out), size); };
  while (!left.empty()) {
    InlineHeader header{};
    read(&header, sizeof(header));
    c10::DimVector sizes(header.rank);
    read(sizes.data(), sizes.size() * sizeof(int64_t));
    Path key;
    for (size_t length = 0; key.size() < header.depth;) {
      read(&length, sizeof(length));
      key.emplace_back(take(length));
    }
    if (header.dtype == at::ScalarType::Undefined) {
      set_batch_size(data.child(key), to_shape(sizes));
      continue;
    }
    const Tensor tensor = leaf::allocate(sizes, header.dtype);
    read(leaf::mutable_bytes(tensor), tensor.nbytes());
    set(data, key, tensor);
  }
}

void stack_field(const Field& field, Blocks blocks, std::byte* target) {
  for (std::byte* block : blocks.list) {
    target = header_of(block).command == Command::Skip
                 ? std::fill_n(target, field.size, std::byte{0})
                 : std::copy_n(block + field.offset, field.size, target);
  }
}

TensorDict unpack(const BlockLayout& layout, c10::ArrayRef<Field> fields, Blocks blocks,
                  const std::byte* model) {
  const Shape lead = blocks.is_stacked ? Shape{std::ssize(blocks.list)} : Shape();
  c10::SmallVector<Item, 8> entries;
  for (const Field& field : fields) {
    if (!field.is_in(model)) continue;
    c10::DimVector sizes = pinned(lead);
    sizes.append(field.shape);
    Tensor tensor = leaf::allocate(sizes, field.dtype);
    stack_field(field, blocks, leaf::mutable_bytes(tensor));
    entries.push_back(
        {.path = field.key,
         .value = field.device.is_cpu() ? std::move(tensor) : tensor.to(field.device)});
  }
  return assemble(layout, entries, lead);
}

TensorDict view_fields(const BlockLayout& layout, c10::ArrayRef<Field> fields, std::byte* block) {
  c10::SmallVector<Item, 8> entries;
  for (const Field& field : fields)
    entries.push_back({field.key, at::from_blob(block + field.offset, field.shape, field.dtype)});
  return assemble(layout, entries, {});
}

}  // namespace tensorgrove::batch
