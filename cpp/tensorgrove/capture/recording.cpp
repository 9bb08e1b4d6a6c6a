#include "tensorgrove/capture/recording.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "tensorgrove/capture/modes.h"
#include "tensorgrove/core/error.h"

namespace tensorgrove::capture {
namespace {

using Names = std::set<std::string_view>;
using Origin = Recording::Block::Origin;

thread_local Recording* active = nullptr;

/// Whether to record the calls that an operator makes, in place of itself. These are known to reach
/// values through other operators only, most of which have direct kernels.
bool is_opened(const Call& call) {
  static const Names kComposites{"__and__",
                                 "__or__",
                                 "_to_copy",
                                 "add",
                                 "bitwise_and",
                                 "bitwise_or",
                                 "clip",
                                 "clone",
                                 "contiguous",
                                 "div",
                                 "dropout",
                                 "expand_as",
                                 "flatten",
                                 "gru",
                                 "gru_cell",
                                 "isfinite",
                                 "linear",
                                 "log_softmax",
                                 "logsumexp",
                                 "lstm",
                                 "lstm_cell",
                                 "masked_fill",
                                 "matmul",
                                 "mul",
                                 "rand",
                                 "rand_like",
                                 "randint",
                                 "randn",
                                 "randn_like",
                                 "relu6",
                                 "reshape",
                                 "reshape_as",
                                 "rnn_relu",
                                 "rnn_tanh",
                                 "rsub",
                                 "selu",
                                 "softmax",
                                 "square",
                                 "stack",
                                 "sub",
                                 "to",
                                 "type_as",
                                 "view_as",
                                 "where",
                                 "gather_backward",
                                 "select_backward",
                                 "slice_backward",
                                 "value_selecting_reduction_backward"};
  static const Names kKernels{"hardtanh", "multinomial", "relu", "rsub"};
  // On a packed sequence, a recurrent layer reads the batch sizes from memory.
  if (call.op.operator_name().overload_name == "data") return false;
  return kKernels.contains(call.name()) ||
         ((kComposites.contains(call.name()) || call.name().starts_with("_foreach_")) &&
          !call.op.hasKernelForDispatchKey(c10::DispatchKey::CPU));
}

/// Whether autograd sees the calls that the operator makes, and not the operator itself.
bool is_composite(const Call& call) {
  using Key = c10::DispatchKey;
  const auto has = [&](Key key) { return call.op.hasKernelForDispatchKey(key); };
  return has(Key::CompositeImplicitAutograd) && !has(Key::CPU) &&
         !has(Key::CompositeExplicitAutograd) && !has(Key::CompositeExplicitAutogradNonFunctional);
}

/// Whether autograd is on, and this is not a call from within a kernel.
bool has_autograd() {
  return c10::GradMode::is_enabled() &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

bool is_allocation(const Call& call) {
  return call.name().starts_with("empty") || call.name().starts_with("new_empty");
}

/// Whether the results depend on no tensor's values, and are not random.
bool makes_constant(const Call& call, bool takes_tensors) {
  static const Names kLike{"full_like", "new_full",  "new_ones",
                           "new_zeros", "ones_like", "zeros_like"};
  return !call.op.schema().is_mutable() && !call.op.hasTag(at::Tag::nondeterministic_seeded) &&
         (!takes_tensors || kLike.contains(call.name()));
}

/// Whether the call sets all of that argument's elements without reading them.
bool overwrites(const Call& call, size_t argument) {
  static const Names kFillers{"bernoulli", "copy",   "exponential", "fill",
                              "normal",    "random", "uniform",     "zero"};
  return call.writes(argument) &&
         (argument >= call.inputs().size() || kFillers.contains(call.name()));
}

Tensor bytes_in(const c10::Storage& storage) {
  Tensor copy = leaf::allocate({static_cast<int64_t>(storage.nbytes())}, at::kByte);
  std::copy_n(static_cast<const std::byte*>(storage.data()), storage.nbytes(),
              leaf::mutable_bytes(copy));
  return copy;
}

bool is_any(const Tensor& /*tensor*/) { return true; }

bool any_tensor(c10::ArrayRef<c10::IValue> values, c10::function_ref<bool(const Tensor&)> test) {
  bool found = false;
  for (const c10::IValue& value : values)
    for_each_tensor(value, [&](const Tensor& tensor) { found = found || test(tensor); });
  return found;
}

}  // namespace

std::string_view Call::name() const {
  std::string_view name = op.operator_name().name;
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

c10::ArrayRef<c10::IValue> Call::inputs() const {
  const auto outs = std::ranges::count_if(op.schema().arguments(), &c10::Argument::is_out);
  return c10::ArrayRef(arguments).slice(0, arguments.size() - outs);
}

bool Call::writes(size_t argument) const {
  const c10::Argument& formal = op.schema().arguments()[argument];
  // The schemas of the normalisations do not say that they update their statistics.
  return (formal.alias_info() != nullptr && formal.alias_info()->isWrite()) ||
         formal.name().starts_with("running_");
}

void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const Tensor&)> action) {
  if (value.isTensor() && value.toTensor().defined()) action(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, action);
}

Recording::Recording(c10::ArrayRef<Tensor> inputs, Autograd autograd) : autograd_(autograd) {
  for (const Tensor& input : inputs) {
    block_for(input, Origin::Input).input = this->inputs.size();
    this->inputs.push_back(frozen(input, Origin::Input));
  }
}

void Recording::fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack) {
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kRecordingKey);
  // torch hands the key on to its worker threads. `vmap` calls again, with plain tensors.
  if (active == nullptr || !active->refusal.empty() ||
      below.has(c10::DispatchKey::FuncTorchDynamicLayerBackMode))
    return op.redispatchBoxed(below, stack);
  if (active->is_in_write_ && !(has_autograd() && op.operator_name().name == "aten::clone")) {
    const c10::impl::ExcludeDispatchKeyGuard whole(kRecordingKey);
    return op.redispatchBoxed(below, stack);
  }
  const auto restore =
      c10::make_scope_exit([was = active->is_in_write_] { active->is_in_write_ = was; });
  active->intercept(op, below, *stack);
}

void Recording::run(c10::function_ref<void()> function) {
  static const c10::RegistrationHandleRAII registration =
      c10::Dispatcher::singleton().registerFallback(
          kRecordingKey, c10::KernelFunction::makeFromBoxedFunction<&fallback>(), "tensorgrove");
  const auto restore = c10::make_scope_exit([outer = active] { active = outer; });
  active = this;
  const c10::impl::IncludeDispatchKeyGuard recorded(kRecordingKey);
  function();
  for (const Block& block : blocks) {
    // torch marks a storage so when NumPy gets its address.
    if (block.was_resizable && !block.storage.resizable()) refuse("it calls .numpy()");
  }
  for (const auto& [tensor, version] : versions_) {
    if (version_of(tensor) != version) modified.push_back(tensor);
  }
}

void Recording::refuse(std::string reason) {
  if (refusal.empty()) refusal = std::move(reason);
}

bool Recording::uses(const Tensor& tensor) const {
  const auto is_alias = [&](const Tensor& other) { return other.is_alias_of(tensor); };
  return leaf::is_cpu_memory(tensor) && positions_.contains(&leaf::storage_of(tensor)) &&
         (std::ranges::any_of(outputs, is_alias) ||
          std::ranges::any_of(
              calls, [&](const Call& call) { return any_tensor(call.arguments, is_alias); }));
}

bool Recording::has_made(const Tensor& tensor) const {
  const auto found =
      tensor.has_storage() ? positions_.find(&leaf::storage_of(tensor)) : positions_.end();
  return found != positions_.end() && blocks[found->second].origin == Origin::Made;
}

bool Recording::add_input(const Tensor& tensor) {
  Block& block = blocks[block_of(tensor)];
  if (block.origin != Origin::External) return false;
  block.origin = Origin::Input;
  block.input = inputs.size();
  inputs.push_back(frozen(tensor, Origin::Input));
  std::erase_if(modified, [&](const Tensor& own) { return own.is_alias_of(tensor); });
  return true;
}

void Recording::add_output(const Tensor& tensor) {
  if (!leaf::is_cpu_memory(tensor)) return refuse("it returns a tensor that is not plain CPU data");
  outputs.push_back(frozen(tensor, Origin::External));
  if (Block& block = blocks[block_of(tensor)]; std::exchange(block.is_blank, false))
    block.initial = bytes_in(block.storage);
}

void Recording::check_call(const Call& call, bool is_tracked) {
  // A recording keeps all its results alive, and gains nothing on large ones.
  constexpr size_t kMostCalls = 100'000;
  constexpr size_t kMostBytes = size_t{256} << 20U;
  if (calls.size() > kMostCalls || made_size_ > kMostBytes)
    refuse("it makes more than 100,000 calls, or 256 MiB of tensors");
  const std::string& name = call.op.operator_name().name;
  if (!name.starts_with("aten::") && !name.starts_with("tensorgrove::"))
    refuse(c10::str("it calls ", name, ", which is not one of torch's own operators"));
  if (const std::string_view obstacle = Modes().obstacle(); !obstacle.empty())
    refuse(std::string(obstacle));
  const auto is_special = [](const Tensor& tensor) {
    return !leaf::is_cpu_memory(tensor) || tensor._fw_grad(0).defined();
  };
  if (any_tensor(call.arguments, is_special))
    refuse(c10::str(name, " gets a tensor that is not plain CPU data"));
  if (is_tracked && autograd_ == Autograd::Refused) refuse(std::string(kNeedsGradients));
  const auto has_outer_graph = [&](const Tensor& tensor) {
    const auto found = positions_.find(&leaf::storage_of(tensor));
    return !tensor.is_leaf() && !known_.contains(tensor.unsafeGetTensorImpl()) &&
           (found == positions_.end() || blocks[found->second].origin == Origin::External);
  };
  if (is_tracked && refusal.empty() && any_tensor(call.arguments, has_outer_graph))
    refuse("it uses a tensor whose graph was built outside it");
  if (call.op.schema().is_mutable() && call.op.hasTag(at::Tag::dynamic_output_shape))
    refuse(c10::str(name, " resizes its output by the values of its input"));
}

void Recording::check_opened(const Call& call, size_t start, c10::ArrayRef<c10::IValue> results) {
  const auto is_among = [](const Tensor& tensor, c10::ArrayRef<c10::IValue> values) {
    return any_tensor(values, [&](const Tensor& other) { return other.is_alias_of(tensor); });
  };
  const auto is_made_by_hand = [&](const Tensor& result) {
    return result.numel() > 0 && !is_among(result, call.arguments) &&
           !has_computed(c10::IValue(result));
  };
  // Lengths and positions, which an operator may take straight from memory.
  const auto is_read_by_hand = [&](const Tensor& tensor) {
    return !tensor.is_floating_point() && !tensor.unsafeGetTensorImpl()->is_wrapped_number() &&
           !is_among(tensor, results) &&
           std::none_of(calls.begin() + start, calls.end(),
                        [&](const Call& inner) { return is_among(tensor, inner.arguments); });
  };
  if (any_tensor(results, is_made_by_hand) ||
      (any_tensor(results, is_any) && any_tensor(call.arguments, is_read_by_hand)))
    refuse(c10::str(call.op.operator_name().name, " reaches values without an operator"));
}

void Recording::intercept(const c10::OperatorHandle& op, c10::DispatchKeySet below,
                          torch::jit::Stack& stack) {
  if (op.operator_name().name.starts_with("profiler::")) return op.redispatchBoxed(below, &stack);
  const std::vector<c10::IValue> given =
      torch::jit::last(stack, op.schema().arguments().size()).vec();
  Call call{.op = op, .arguments = given};
  const bool is_tracked =
      has_autograd() && call.name() != "detach" &&
      any_tensor(given, [](const Tensor& tensor) { return tensor.requires_grad(); });
  check_call(call, is_tracked);
  if (!refusal.empty()) return op.redispatchBoxed(below, &stack);
  // `torch.tensor` passes what it has just filled through this. NumPy's arrays stay external.
  if (call.name() == "lift_fresh" && given[0].toTensor().storage().resizable()) {
    Block& block = block_for(given[0].toTensor(), Origin::Made);
    block.is_blank = block.views.empty();
  }
  for (size_t at = 0; at < given.size(); ++at) {
    call.arguments[at] = frozen(given[at], Origin::External);
    for_each_tensor(given[at], [&](const Tensor& tensor) {
      Block& block = blocks[block_of(tensor)];
      if (!block.is_blank) return;
      const bool is_whole = tensor.nbytes() == block.storage.nbytes();
      block.initial = is_whole && overwrites(call, at) ? Tensor() : bytes_in(block.storage);
    });
  }
  const size_t start = calls.size();
  const bool opens = is_opened(call);
  // The backward pass reads what autograd has saved on the way: the inner results of a composite
  // operator, and a copy of what is overwritten. So the calls that make those are recorded too.
  const bool must_open = is_tracked && !opens && is_composite(call);
  const bool may_save = is_tracked && !opens && !must_open && op.schema().is_mutable();
  is_in_write_ = may_save;
  try {
    const c10::impl::ExcludeDispatchKeyGuard whole(opens || must_open || may_save
                                                       ? c10::DispatchKeySet()
                                                       : c10::DispatchKeySet(kRecordingKey));
    op.redispatchBoxed(below, &stack);
  } catch (...) {
    refuse(c10::str("it catches an error of ", op.operator_name().name));
    throw;
  }
  const c10::ArrayRef<c10::IValue> results = torch::jit::last(stack, op.schema().returns().size());
  // Such a tensor only stands for a shape.
  if (is_allocation(call) && results[0].toTensor().is_meta()) return;
  if (any_tensor(results, [](const Tensor& tensor) { return !leaf::is_cpu_memory(tensor); }))
    refuse(c10::str(op.operator_name().name, " gives a tensor that is not plain CPU data"));
  if (must_open && refusal.empty()) return check_opened(call, start, results);
  // One that has done its work by hand after all is recorded whole.
  const bool has_written = calls.size() > start || !op.schema().is_mutable();
  if (!refusal.empty() || (opens && has_written && has_computed(results))) return;
  if (is_tracked && opens && is_composite(call) && calls.size() > start)
    return check_opened(call, start, results);
  if (!may_save) calls.erase(calls.begin() + start, calls.end());
  file(std::move(call), given, results);
}

bool Recording::has_computed(c10::ArrayRef<c10::IValue> results) const {
  return !any_tensor(results, [&](const Tensor& tensor) {
    const auto found = positions_.find(&leaf::storage_of(tensor));
    return found == positions_.end() || blocks[found->second].is_blank;
  });
}

bool Recording::is_view(const Call& call, c10::ArrayRef<c10::IValue> results) {
  if (call.op.hasTag(at::Tag::inplace_view)) {
    if (blocks[block_of(call.arguments[0].toTensor())].origin != Origin::Made)
      refuse(c10::str(call.op.operator_name().name, " reshapes a tensor from outside in place"));
    return true;
  }
  const auto has_stranger = [](c10::ArrayRef<c10::IValue> these, c10::ArrayRef<c10::IValue> those) {
    return any_tensor(these, [&](const Tensor& one) {
      return !any_tensor(those, [&](const Tensor& other) { return one.is_alias_of(other); });
    });
  };
  if (call.op.schema().is_mutable() || !any_tensor(results, is_any) ||
      has_stranger(results, call.arguments))
    return false;
  if (has_stranger(call.arguments, results))
    refuse(c10::str(call.op.operator_name().name, " makes a view by the values of a tensor"));
  return true;
}

void Recording::file(Call call, c10::ArrayRef<c10::IValue> given,
                     c10::ArrayRef<c10::IValue> results) {
  const auto for_each_block = [&](c10::ArrayRef<c10::IValue> values, const auto& action) {
    for (const c10::IValue& value : values)
      for_each_tensor(value,
                      [&](const Tensor& tensor) { action(block_for(tensor, Origin::Made)); });
  };
  for (const c10::IValue& result : results)
    for_each_tensor(result, [&](const Tensor& tensor) { note(tensor); });
  if (is_view(call, results)) return;
  if (is_allocation(call))
    return for_each_block(results, [](Block& block) { block.is_blank = true; });
  if (any_tensor(results, is_any) && makes_constant(call, any_tensor(given, is_any)))
    return for_each_block(results, [](Block& block) { block.initial = bytes_in(block.storage); });
  for_each_block(given, [](Block& block) { block.is_blank = false; });
  for_each_block(results, [](Block& block) {
    if (std::exchange(block.is_blank, false)) block.initial = Tensor();
  });
  // An `out` may have been resized.
  for (size_t at = call.inputs().size(); at < given.size(); ++at)
    call.arguments[at] = frozen(given[at], Origin::External);
  for (const c10::IValue& result : results) call.results.push_back(frozen(result, Origin::Made));
  calls.push_back(std::move(call));
}

bool Recording::note(const Tensor& tensor) {
  return known_.try_emplace(tensor.unsafeGetTensorImpl(), tensor.getIntrusivePtr()).second;
}

Recording::Block& Recording::block_for(const Tensor& tensor, Origin origin) {
  const auto [place, is_new] = positions_.emplace(&leaf::storage_of(tensor), blocks.size());
  if (is_new) blocks.push_back({.origin = origin, .storage = tensor.storage()});
  if (is_new && origin == Origin::Made) made_size_ += tensor.storage().nbytes();
  return blocks[place->second];
}

Tensor Recording::frozen(const Tensor& tensor, Origin origin) {
  Block& block = block_for(tensor, origin);
  // A Python number, which promotes differently from other tensors.
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  if (block.origin == Origin::External && note(tensor)) {
    externals.add(tensor);
    versions_.emplace_back(tensor, version_of(tensor));
  }
  Tensor view = placed(tensor, block.storage, tensor.storage_offset());
  // Some operators choose their algorithm by this, even with gradients turned off.
  if (tensor.requires_grad()) view.set_requires_grad(true);
  return block.views.emplace_back(std::move(view));
}

c10::IValue Recording::frozen(const c10::IValue& value, Origin origin) {
  if (value.isTensor())
    return value.toTensor().defined() ? frozen(value.toTensor(), origin) : value;
  if (!any_tensor(value, is_any)) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(frozen(item, origin));
  return list;
}

}  // namespace tensorgrove::capture
