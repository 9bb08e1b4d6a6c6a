#include "tensorgrove/leaf/direct.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include <cstring>

#include "tensorgrove/core/pooled.h"
#include "tensorgrove/core/read_only.h"
#include "tensorgrove/leaf/memory.h"

namespace tensorgrove::leaf {
namespace {

namespace autograd = torch::autograd;

/// The dispatch keys of an ordinary CPU tensor, including those of autograd and autocast.
const c10::DispatchKeySet kPlainKeys =
    c10::DispatchKeySet(c10::DispatchKey::CPU) |
    c10::getAutogradRelatedKeySetFromBackend(c10::BackendComponent::CPUBit) |
    c10::getAutocastRelatedKeySetFromBackend(c10::BackendComponent::CPUBit);
const c10::DispatchKeySet kInferenceKeys =
    kPlainKeys - c10::autograd_dispatch_keyset_with_ADInplaceOrView;

// torch deletes these through virtual destructors, so a subclass can choose their memory.
struct PooledImpl final : c10::TensorImpl, Pooled<PooledImpl> {
  /// For a view. It allocates no version counter, since a view shares that of its base.
  PooledImpl(c10::Storage&& storage, caffe2::TypeMeta dtype)
      : TensorImpl(VIEW, std::move(storage), kInferenceKeys, dtype) {
    key_set_ = kPlainKeys;
  }
  PooledImpl(c10::Storage&& storage, caffe2::TypeMeta dtype, c10::DispatchKeySet keys)
      : TensorImpl(VIEW, std::move(storage), keys, dtype) {}
};

struct PooledStorage final : c10::StorageImpl, Pooled<PooledStorage> {
  using StorageImpl::StorageImpl;
};

struct PooledViewMeta final : autograd::DifferentiableViewMeta, Pooled<PooledViewMeta> {
  using DifferentiableViewMeta::DifferentiableViewMeta;
};

template <class... Args>
c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> make_impl(Args&&... args) {
  return c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::unsafe_steal_from_new(
      new PooledImpl(std::forward<Args>(args)...));
}

autograd::AutogradMeta* autograd_meta(const Tensor& tensor) {
  return static_cast<autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
}

autograd::DifferentiableViewMeta* as_view(autograd::AutogradMeta* meta) {
  if (meta == nullptr || !meta->is_view_) return nullptr;
  return static_cast<autograd::DifferentiableViewMeta*>(meta);
}

bool has_gradient_state(const autograd::AutogradMeta* meta) {
  return meta != nullptr && (meta->requires_grad_ || meta->grad_fn_ || meta->fw_grad_);
}

/// False if the storage was freed while the shape was kept, as sharded training does.
bool has_bytes(const c10::TensorImpl& impl) {
  const c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
  return storage != nullptr && (storage->nbytes() > 0 || impl.is_empty());
}

template <class Copy>
void with_row_size(int64_t size, Copy copy) {
  // A constant size turns memcpy into one move, which matters for flags, rewards and labels.
  switch (size) {
    case 0:
      return;
    case 1:
      return copy(std::integral_constant<size_t, 1>());
    case 4:
      return copy(std::integral_constant<size_t, 4>());
    case 8:
      return copy(std::integral_constant<size_t, 8>());
    case 12:
      return copy(std::integral_constant<size_t, 12>());
    case 16:
      return copy(std::integral_constant<size_t, 16>());
    default:
      return copy(static_cast<size_t>(size));
  }
}

}  // namespace

bool is_cpu_memory(const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return (impl.key_set() == kPlainKeys || impl.key_set() == kInferenceKeys) && has_bytes(impl);
}

bool is_plain(const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.key_set() != kPlainKeys || !has_bytes(impl)) return false;
  autograd::AutogradMeta* meta = autograd_meta(tensor);
  if (has_gradient_state(meta)) return false;
  const autograd::DifferentiableViewMeta* view = as_view(meta);
  if (view == nullptr) return true;
  return view->shared_view_info() && !view->get_backward_view().has_view_fn() &&
         !has_gradient_state(autograd_meta(view->get_backward_view().base_));
}

const c10::DataPtr* memory_of(const Tensor& tensor) {
  c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  return storage != nullptr ? &storage->_mutable_data_ptr_no_checks() : nullptr;
}

Layout layout_of(const Tensor& tensor) {
  return {.sizes = c10::DimVector(tensor.sizes()),
          .strides = c10::DimVector(tensor.strides()),
          .offset = tensor.storage_offset()};
}

Tensor allocate(c10::IntArrayRef sizes, at::ScalarType dtype) {
  const size_t size = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(dtype));
  if (size == 0 || size > kLargestBlock) {
    Tensor tensor = at::detail::empty_cpu(sizes, dtype);
    prefer_huge_pages(mutable_bytes(tensor), size);
    return tensor;
  }
  c10::Storage storage(c10::intrusive_ptr<c10::StorageImpl>::unsafe_steal_from_new(
      new PooledStorage(c10::StorageImpl::use_byte_size_t(), static_cast<int64_t>(size),
                        small_block(size), c10::GetCPUAllocator(), /*resizable=*/true)));
  return over(std::move(storage), 0, sizes, dtype);
}

Tensor over(c10::Storage storage, int64_t offset, c10::IntArrayRef sizes, at::ScalarType dtype) {
  auto impl = make_impl(std::move(storage), c10::scalarTypeToTypeMeta(dtype),
                        c10::InferenceMode::is_enabled() ? kInferenceKeys : kPlainKeys);
  impl->set_sizes_contiguous(sizes);
  if (offset != 0) impl->set_storage_offset(offset);
  return Tensor(std::move(impl));
}

Tensor make_view(const Tensor& base, const Layout& layout) {
  auto impl = make_impl(c10::Storage(base.unsafeGetTensorImpl()->unsafe_storage()), base.dtype());
  impl->set_sizes_and_strides(c10::IntArrayRef(layout.sizes), layout.strides, layout.offset);

  auto creation = c10::GradMode::is_enabled() ? autograd::CreationMeta::DEFAULT
                                              : autograd::CreationMeta::NO_GRAD_MODE;
  const Tensor* root = &base;
  if (const autograd::DifferentiableViewMeta* parent = as_view(autograd_meta(base))) {
    creation = autograd::propagate_creation_meta(parent->get_creation_meta(), creation);
    root = &parent->get_backward_view().base_;
  }
  impl->set_autograd_meta(std::make_unique<PooledViewMeta>(
      impl.get(), autograd::ViewInfo(*root, nullptr, nullptr), std::nullopt,
      /*shared_view_info=*/true, creation));
  return Tensor(std::move(impl));
}

bool worth_copying_directly(size_t byte_count) {
  constexpr size_t kMostForOneThread = size_t{1} << 20U;
  return byte_count <= kMostForOneThread || at::get_num_threads() == 1;
}

void copy_rows(std::byte* to, const std::byte* from, const Rows& rows) {
  with_row_size(rows.size, [=](auto size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < rows.count; ++i) {
      std::memcpy(to + (i * rows.to_stride), from + (i * rows.from_stride), size);
    }
  });
}

void gather_rows(std::byte* to, const std::byte* from, const Rows& rows, const int64_t* picks) {
  with_row_size(rows.size, [=](auto size) {
    for (int64_t i = 0; i < rows.count; ++i) {
      std::memcpy(to + (i * rows.to_stride), from + (picks[i] * rows.from_stride), size);
    }
  });
}

void scatter_rows(std::byte* to, const std::byte* from, const Rows& rows, const int64_t* picks) {
  with_row_size(rows.size, [=](auto size) {
    for (int64_t i = 0; i < rows.count; ++i) {
      std::memcpy(to + (picks[i] * rows.to_stride), from + (i * rows.from_stride), size);
    }
  });
}

void check_autograd_allows_write(const Tensor& target, const Tensor& source) {
  check_not_read_only(target);
  TORCH_CHECK(!target.is_inference() || c10::InferenceMode::is_enabled(),
              "an inference tensor cannot be written in place outside inference mode");
  if (!c10::GradMode::is_enabled() || !(target.requires_grad() || source.requires_grad())) return;
  const Tensor* root = &target;
  if (autograd::DifferentiableViewMeta* view = as_view(autograd_meta(target));
      view != nullptr && view->has_bw_view()) {
    autograd::handle_view_on_rebase(view);
    root = &view->get_backward_view().base_;
  }
  const auto is_grad_leaf = [](const Tensor& each) {
    return each.requires_grad() && each.is_leaf();
  };
  TORCH_CHECK(!is_grad_leaf(*root) && !is_grad_leaf(target),
              "a leaf tensor that requires grad cannot be written in place; use torch.no_grad()");
}

}  // namespace tensorgrove::leaf
