#include "tensorgrove/capture/tape.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "tensorgrove/core/error.h"

namespace tensorgrove::capture {
namespace {

/// Steps run below autograd, as kernels do.
struct Untracked {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

c10::Storage allocate(size_t size) {
  return leaf::allocate({static_cast<int64_t>(size)}, at::kByte).storage();
}

std::byte* start_of(const c10::Storage& storage) {
  return static_cast<std::byte*>(storage.mutable_data());
}

bool may_draw(const Call& call) {
  // Composite operators may lack the tag of one that they call.
  return call.op.hasTag(at::Tag::nondeterministic_seeded) ||
         (call.op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
          !call.results.empty() && !call.results[0].isScalar());
}

template <class Items, class Same>
void add_once(Items& items, const typename Items::value_type& item, Same same) {
  if (std::ranges::none_of(items, [&](const auto& other) { return same(item, other); }))
    items.push_back(item);
}

bool same_range(const Tensor& one, const Tensor& other) {
  return leaf::bytes(one) == leaf::bytes(other) && span_of(one) == span_of(other);
}

/// Whether the call has no effect but on its results, and raises no error for any values.
bool is_pure(const Call& call) {
  static const std::set<std::string_view> kNames{
      "addmm", "bmm", "cat", "copy", "linalg_vector_norm", "max", "mean", "min",
      "mm",    "std", "sum", "var"};
  const auto is_real = [](const c10::IValue& result) {
    return result.isTensor() &&
           (result.toTensor().is_floating_point() || result.toTensor().scalar_type() == at::kBool);
  };
  return (call.op.hasTag(at::Tag::pointwise) || kNames.contains(call.name())) &&
         !call.op.hasTag(at::Tag::nondeterministic_seeded) && !call.results.empty() &&
         std::ranges::all_of(call.results, is_real);
}

/// Removes the calls whose results nothing needs, such as a loss's figures for logging.
void drop_unused_calls(Recording& recording) {
  std::vector<bool> is_needed;
  is_needed.reserve(recording.blocks.size());
  for (const Recording::Block& block : recording.blocks)
    is_needed.push_back(block.origin != Tape::Origin::Made);
  const auto need = [&](const Tensor& tensor) { is_needed[recording.block_of(tensor)] = true; };
  std::ranges::for_each(recording.outputs, need);
  std::vector<Call> kept;
  for (Call& call : std::views::reverse(recording.calls)) {
    if (is_pure(call) && std::ranges::none_of(call.results, [&](const c10::IValue& result) {
          return is_needed[recording.block_of(result.toTensor())];
        }))
      continue;
    for (const c10::IValue& argument : call.arguments) for_each_tensor(argument, need);
    kept.push_back(std::move(call));
  }
  std::ranges::reverse(kept);
  recording.calls = std::move(kept);
}

}  // namespace

/// How the calls use one block.
struct Tape::Use {
  /// The first and the last call that touch it. An output counts as used after all calls.
  size_t first = SIZE_MAX, last = 0;
  bool is_written = false;
};

Tape::Tape(Recording& recording)
    : modified_(std::move(recording.modified)), guard_(std::move(recording.externals)) {
  const Untracked untracked;
  drop_unused_calls(recording);
  const std::vector<Use> uses = find_uses(recording);
  for (const Tensor& input : recording.inputs) {
    const Use& use = uses[recording.block_of(input)];
    inputs_.push_back({.buffer = input,
                       .is_used = use.first < recording.calls.size(),
                       .is_written = use.is_written});
  }
  for (const Tensor& output : recording.outputs) {
    const Recording::Block& block = recording.blocks[recording.block_of(output)];
    outputs_.push_back({.view = output, .origin = block.origin, .input = block.input});
  }
  place_blocks(recording, uses);
  add_steps(recording, uses);
}

std::vector<Tape::Use> Tape::find_uses(const Recording& recording) {
  std::vector<Use> uses(recording.blocks.size());
  const auto note = [&](const c10::IValue& value, size_t call, bool writes) {
    for_each_tensor(value, [&](const Tensor& tensor) {
      const size_t block = recording.block_of(tensor);
      Use& use = uses[block];
      use = {std::min(use.first, call), call, use.is_written || writes};
      if (recording.blocks[block].origin != Origin::External) return;
      if (use.first == call) externals_.push_back(tensor);
      if (writes) add_once(written_, tensor, same_range);
    });
  };
  for (size_t at = 0; at < recording.calls.size(); ++at) {
    const Call& call = recording.calls[at];
    for (size_t argument = 0; argument < call.arguments.size(); ++argument)
      note(call.arguments[argument], at, call.writes(argument));
    for (const c10::IValue& result : call.results) note(result, at, /*writes=*/false);
  }
  for (const Tensor& output : recording.outputs)
    note(output, recording.calls.size(), /*writes=*/false);
  return uses;
}

void Tape::place_blocks(Recording& recording, c10::ArrayRef<Use> uses) {
  std::vector<size_t> order(uses.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t at) { return uses[at].first; });
  // Buffers by size, each with the last call that needs it. Reuse keeps them in the caches.
  std::multimap<size_t, std::pair<c10::Storage, size_t>> pool;
  for (const size_t at : order) {
    Recording::Block& block = recording.blocks[at];
    const Use& use = uses[at];
    const size_t size = block.storage.nbytes();
    c10::Storage storage = block.storage;
    if (block.origin == Origin::Input) {
      const size_t shift = misalignment_of(recording.inputs[block.input]);
      const c10::Storage room = allocate(shift + size);
      storage = storage_within(room, start_of(room) + shift, size);
    } else if (block.origin == Origin::Made && use.first == SIZE_MAX) {
      continue;
    } else if (block.initial.defined() && block.initial.nbytes() == size && !use.is_written) {
      storage = std::exchange(block.initial, {}).storage();
    } else if (block.origin == Origin::Made) {
      const auto [begin, end] = pool.equal_range(size);
      auto free =
          std::find_if(begin, end, [&](auto& own) { return own.second.second < use.first; });
      if (free == end) free = pool.emplace(size, std::pair(allocate(size), 0));
      free->second.second = use.last;
      storage = free->second.first;
    }
    for (const Tensor& view : block.views)
      view.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
    memory_.push_back(block.storage = storage);
  }
}

void Tape::add_steps(const Recording& recording, c10::ArrayRef<Use> uses) {
  std::multimap<size_t, const Recording::Block*> starts;
  for (size_t at = 0; at < uses.size(); ++at) {
    if (recording.blocks[at].initial.defined())
      starts.emplace(uses[at].first, &recording.blocks[at]);
  }
  size_t written_so_far = 0;
  for (size_t at = 0; at <= recording.calls.size(); ++at) {
    for (auto [start, end] = starts.equal_range(at); start != end; ++start) {
      const Recording::Block& block = *start->second;
      memory_.push_back(block.initial.storage());
      steps_.push_back(
          copy_step(start_of(block.storage), leaf::bytes(block.initial), block.initial.nbytes()));
    }
    if (at == recording.calls.size()) break;
    const Call& call = recording.calls[at];
    bool has_effect = may_draw(call);
    if (has_effect) add_once(generators_, at::detail::getDefaultCPUGenerator(), std::equal_to());
    for (size_t argument = 0; argument < call.arguments.size(); ++argument) {
      const c10::IValue& value = call.arguments[argument];
      if (value.isGenerator()) add_once(generators_, value.toGenerator(), std::equal_to());
      for_each_tensor(value, [&](const Tensor& tensor) {
        const auto own = std::ranges::find_if(
            written_, [&](const Tensor& other) { return same_range(tensor, other); });
        if (!call.writes(argument) || own == written_.end()) return;
        has_effect = true;
        written_so_far = std::max<size_t>(written_so_far, own - written_.begin() + 1);
      });
    }
    if (has_effect) first_effect_ = std::min(first_effect_, steps_.size());
    if (lower(call, steps_) && first_effect_ != SIZE_MAX) {
      backed_up_ = written_so_far;
      undoable_steps_ = steps_.size();
    }
  }
}

size_t Tape::backup_size() const {
  size_t size = 0;
  for (size_t at = 0; at < backed_up_; ++at) size += span_of(written_[at]);
  return size;
}

bool Tape::run(size_t point_of_no_return) const {
  const Untracked untracked;
  size_t at = 0;
  try {
    while (at < steps_.size() && steps_[at]()) ++at;
  } catch (const std::exception&) {
    // The function itself then runs, and raises the error from where it belongs.
    if (at >= point_of_no_return) throw;
  }
  if (at < steps_.size() && at >= point_of_no_return)
    fail(ErrorKind::Runtime, "capture: an operator gave another shape than when it was recorded");
  return at == steps_.size();
}

bool Tape::replay() {
  const bool backs_up = undoable_steps_ > 0;
  if (backs_up) save(backup_, backed_up_);
  if (!run(backs_up ? undoable_steps_ : first_effect_)) {
    if (backs_up) restore(backup_);
    return false;
  }
  for (const Tensor& tensor : modified_) tensor.unsafeGetTensorImpl()->bump_version();
  return true;
}

std::optional<Tape::Effects> Tape::rehearse() {
  const Effects before = effects();
  std::optional<Effects> after = run(SIZE_MAX) ? std::optional(effects()) : std::nullopt;
  restore(before);
  return after;
}

Tape::Effects Tape::effects() const {
  Effects effects;
  save(effects, written_.size());
  return effects;
}

void Tape::save(Effects& effects, size_t tensors) const {
  effects.tensors_.resize(tensors);
  for (size_t at = 0; at < tensors; ++at) {
    const std::byte* data = leaf::bytes(written_[at]);
    effects.tensors_[at].first = written_[at].scalar_type();
    effects.tensors_[at].second.assign(data, data + span_of(written_[at]));
  }
  effects.generators_.clear();
  for (const at::Generator& generator : generators_) {
    auto& own = *generator.get<at::CPUGeneratorImpl>();
    const std::scoped_lock lock(own.mutex_);
    effects.generators_.push_back(
        {own.engine(), own.next_float_normal_sample(), own.next_double_normal_sample()});
  }
}

void Tape::restore(const Effects& effects) const {
  for (size_t at = 0; at < effects.tensors_.size(); ++at) {
    const std::vector<std::byte>& saved = effects.tensors_[at].second;
    // Memory that is mapped read-only is among these if a normalisation reads it.
    if (!std::equal(saved.begin(), saved.end(), leaf::bytes(written_[at])))
      std::ranges::copy(saved, leaf::mutable_bytes(written_[at]));
  }
  for (size_t at = 0; at < generators_.size(); ++at) {
    auto& own = *generators_[at].get<at::CPUGeneratorImpl>();
    const std::scoped_lock lock(own.mutex_);
    own.set_engine(effects.generators_[at].engine);
    own.set_next_float_normal_sample(effects.generators_[at].next_float);
    own.set_next_double_normal_sample(effects.generators_[at].next_double);
  }
}

bool Tape::Effects::has_tensors_of(const Effects& other) const {
  return std::ranges::equal(tensors_, other.tensors_, [](const auto& one, const auto& another) {
    return same_bits(one.second.data(), another.second.data(), one.second.size(), one.first);
  });
}

bool Tape::Effects::has_generators_of(const Effects& other) const {
  const auto same = [](const GeneratorState& one, const GeneratorState& another) {
    const at::mt19937_data_pod a = one.engine.data();
    const at::mt19937_data_pod b = another.engine.data();
    return a.next_ == b.next_ && a.state_ == b.state_ && one.next_float == another.next_float &&
           one.next_double == another.next_double;
  };
  return std::ranges::equal(generators_, other.generators_, same);
}

}  // namespace tensorgrove::capture
