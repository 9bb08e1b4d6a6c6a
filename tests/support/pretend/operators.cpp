// The operators. All that compute run the CPU's kernels on the device's memory.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>

#include "device.h"

namespace pretend {
namespace {

using at::Tensor;
using c10::IValue;

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);
constexpr c10::DispatchKeySet kHostKeys(c10::DispatchKey::CPU);

void copy_layout(const Tensor& to, const Tensor& from) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

Tensor like(const Tensor& model, c10::Storage storage, c10::DispatchKeySet keys) {
  if (model._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
  Tensor made = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  copy_layout(made, model);
  made._set_conj(model.is_conj());
  made._set_neg(model.is_neg());
  return made;
}

/// Shows the tensors of one call to a CPU kernel, and takes over what that makes or resizes.
class HostView {
 public:
  Tensor show(const Tensor& tensor) {
    if (!is_on_device(tensor)) return tensor;
    c10::Storage storage;
    for (const auto& [own, shown] : pairs_) {
      if (own.is_same(tensor)) return shown;
      if (own.is_alias_of(tensor)) storage = shown.storage();
    }
    pairs_.emplace_back(
        tensor, like(tensor, storage ? storage : as_host_storage(tensor.storage()), kHostKeys));
    return pairs_.back().second;
  }

  void take_over_resized() const {
    for (const auto& [own, shown] : pairs_) {
      if (shown.storage().nbytes() > own.storage().nbytes()) {
        own.storage().set_data_ptr_noswap(as_device_memory(shown.storage(), own.device()));
        own.storage().set_nbytes(shown.storage().nbytes());
      }
      if (own.sizes() != shown.sizes() || own.strides() != shown.strides()) copy_layout(own, shown);
    }
  }

  Tensor take_over(const Tensor& result, c10::Device device) const {
    if (!result.defined()) return result;
    for (const auto& [own, shown] : pairs_) {
      if (shown.is_same(result)) return own;
      if (shown.is_alias_of(result)) return like(result, own.storage(), kDeviceKeys);
    }
    return like(result,
                {c10::Storage::use_byte_size_t(), result.storage().nbytes(),
                 as_device_memory(result.storage(), device), &allocator(), /*resizable=*/true},
                kDeviceKeys);
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> pairs_;
};

IValue mapped(const IValue& value, c10::function_ref<Tensor(const Tensor&)> function) {
  if (value.isTensor()) return function(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(mapped(item, function));
  return list;
}

std::vector<Tensor> tensors_in(c10::ArrayRef<IValue> values) {
  std::vector<Tensor> tensors;
  for (const IValue& value : values) {
    mapped(value, [&](const Tensor& tensor) {
      return tensor.defined() ? tensors.emplace_back(tensor) : tensor;
    });
  }
  return tensors;
}

/// Whether CUDA would run a `_foreach_` operator as one kernel, and not tensor by tensor.
bool is_fused(c10::ArrayRef<IValue> arguments) {
  const std::vector<Tensor> first = tensors_in(arguments.front());
  return std::ranges::all_of(arguments, [&](const IValue& list) {
    const auto fits = [&](const Tensor& tensor, const Tensor& model) {
      return is_on_device(tensor) && tensor.device() == first[0].device() &&
             tensor.dtype() == first[0].dtype() && tensor.is_non_overlapping_and_dense() &&
             tensor.sizes() == model.sizes() && tensor.strides() == model.strides();
    };
    return !list.isTensorList() || std::ranges::equal(tensors_in(list), first, fits);
  });
}

/// The one device of a call. As on CUDA, numbers and indices may be on the CPU.
c10::Device device_of(std::string_view name, c10::ArrayRef<IValue> arguments) {
  std::optional<c10::Device> device;
  for (const IValue& argument : arguments) {
    if (argument.isDevice() && !device) device = resolved(argument.toDevice());
    for (const Tensor& tensor : tensors_in(argument)) {
      if (tensor.is_cpu() && (tensor.dim() == 0 || argument.isOptionalTensorList() ||
                              (name == "cat" && tensor.numel() == 0)))
        continue;
      if (!device) device = tensor.device();
      TORCH_CHECK(tensor.device() == device || name.starts_with("_foreach_"),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *device, " and ", tensor.device(), " (", name, ")");
    }
  }
  return device.value_or(resolved(kType));
}

void note_events(const c10::OperatorHandle& op, std::string_view name,
                 c10::ArrayRef<IValue> arguments) {
  if (name == "is_set_to" || name == "record_stream") return;
  if (name == "_local_scalar_dense") return note_wait("item");
  // A kernel's arguments have room for only so many addresses.
  constexpr size_t kInputsOfOneCat = 128;
  constexpr size_t kInputsOfOneFusedCall = 64;
  const size_t count = arguments.empty() ? 1 : tensors_in(arguments.front()).size();
  size_t each = name == "cat" ? kInputsOfOneCat : count + 1;
  if (name.starts_with("_foreach_")) each = is_fused(arguments) ? kInputsOfOneFusedCall : 1;
  note_launches(name, std::max<size_t>((count + each - 1) / each, 1));
  if (arguments.size() > 1 && arguments[1].isOptionalTensorList()) {
    for (const Tensor& index : tensors_in(arguments[1])) {
      if (index.is_cpu()) note_wait("copy to device");
      if (!index.is_cpu() && index.scalar_type() == at::kBool) note_wait("nonzero");
    }
  } else if (op.hasTag(at::Tag::dynamic_output_shape) ||
             op.hasTag(at::Tag::data_dependent_output)) {
    note_wait(name);
  }
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string_view full_name = op.operator_name().name;
  const std::string_view name = full_name.substr(full_name.rfind(':') + 1);
  const std::vector<IValue> given = torch::jit::pop(*stack, op.schema().arguments().size());
  if (name == "_foreach_copy_" && !is_fused(given)) {
    const std::vector<Tensor> sources = tensors_in(given[1]);
    for (size_t at = 0; const Tensor& target : tensors_in(given[0]))
      target.copy_(sources.at(at++), given[2].toBool());
    return;
  }
  const c10::Device device = device_of(name, given);
  note_events(op, name, given);
  if (name == "record_stream") return;

  HostView view;
  std::vector<std::pair<at::Generator, at::Generator>> generators;
  for (const IValue& argument : given) {
    if (argument.isGenerator()) {
      const at::Generator own = argument.toGenerator();
      stack->emplace_back(generators.emplace_back(own, as_host_generator(own)).second);
    } else if (argument.isDevice()) {
      stack->emplace_back(c10::Device(at::kCPU));
    } else {
      stack->push_back(mapped(argument, [&](const Tensor& tensor) { return view.show(tensor); }));
    }
  }
  op.redispatchBoxed(kHostKeys, stack);
  view.take_over_resized();
  for (auto& [own, shown] : generators) own.set_state(shown.get_state());
  for (size_t at = stack->size() - op.schema().returns().size(); at < stack->size(); ++at) {
    (*stack)[at] =
        mapped((*stack)[at], [&](const Tensor& result) { return view.take_over(result, device); });
  }
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  if (target.numel() == 0) return target;
  HostView view;
  const char* what = !is_on_device(source)  ? "copy to device"
                     : is_on_device(target) ? "copy"
                                            : "copy to host";
  if (non_blocking || (is_on_device(source) && is_on_device(target))) {
    note_launches(what);
  } else {
    note_wait(what);
  }
  if (non_blocking && !is_on_device(target)) {
    copy_at_next_wait(target, view.show(source).clone());
  } else {
    view.show(target).copy_(view.show(source));
  }
  return target;
}

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> pins, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pins.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard guard(device.value_or(kType));
  return at::detail::empty_generic(sizes, &allocator(), kDeviceKeys, c10::dtype_or_default(dtype),
                                   format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pins*/) {
  const c10::DeviceGuard guard(device.value_or(kType));
  return at::detail::empty_strided_generic(sizes, strides, &allocator(), kDeviceKeys,
                                           c10::dtype_or_default(dtype));
}

void make_room(const Tensor& tensor) {
  const size_t size = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.element_size(), tensor.storage_offset());
  if (size > tensor.storage().nbytes()) grow(tensor.storage(), size);
}

const Tensor& resize(const Tensor& tensor, c10::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != sizes) tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  make_room(tensor);
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                    c10::IntArrayRef strides) {
  TORCH_CHECK(storage.device() == tensor.device(), "Attempted to set the storage of a tensor on ",
              tensor.device(), " to a storage on ", storage.device());
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(std::move(storage));
  impl.set_sizes_contiguous(sizes);
  impl.set_sizes_and_strides(sizes, c10::DimVector(strides.empty() ? impl.strides() : strides),
                             offset);
  make_room(tensor);
  return tensor;
}

}  // namespace
}  // namespace pretend

extern "C" void pretend_register_operators() {
  using torch::Library;
  constexpr auto kKey = c10::DispatchKey::PrivateUse1;
  const auto on_host = torch::CppFunction::makeFromBoxedFunction<&pretend::run_on_host>;
  static Library& all = *new Library(Library::IMPL, "_", kKey, __FILE__, __LINE__);
  static Library& aten = *new Library(Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  all.fallback(on_host());
  aten.impl("empty.memory_format", pretend::empty);
  aten.impl("empty_strided", pretend::empty_strided);
  aten.impl("resize_", pretend::resize);
  aten.impl("_copy_from", pretend::copy_from);
  aten.impl("set_.source_Storage_storage_offset", pretend::set_storage);
  aten.impl("set_.source_Storage", at::native::set_);
  aten.impl("set_.source_Tensor", at::native::set_tensor_);
  aten.impl("as_strided", at::native::as_strided_tensorimpl);
  aten.impl("view", at::native::view);
  aten.impl("unfold", at::native::unfold);
  aten.impl("_reshape_alias", at::native::_reshape_alias);
  aten.impl("view_as_real", at::native::view_as_real);
  aten.impl("view_as_complex", at::native::view_as_complex);
  // torch resolves these bits by copying, so a copy must take them as they are.
  for (const c10::DispatchKey bit : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    (new Library(Library::IMPL, "aten", bit, __FILE__, __LINE__))
        ->impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
  // torch's defaults for these are several calls, where CUDA has one kernel.
  for (const char* name : {"convolution", "convolution_backward", "index.Tensor"})
    aten.impl(name, on_host());
  for (const auto& [name, overload] : c10::Dispatcher::singleton().getAllOpNames()) {
    if (name.starts_with("aten::_foreach_") && !overload.ends_with("out"))
      aten.impl((overload.empty() ? name : c10::str(name, '.', overload)).c_str(), on_host());
  }
}
