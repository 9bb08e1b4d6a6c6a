#include "tensorgrove/leaf/overlap.h"

#include <algorithm>
#include <vector>

#include "tensorgrove/core/aten.h"

namespace tensorgrove::leaf {
namespace {

bool has_strides(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested();
}

/// The layout of the tensor's bytes, with a last dimension for those of one element. Its offset is
/// an address, for CPU memory.
Layout byte_layout(const Tensor& tensor) {
  const int64_t item = tensor.element_size();
  Layout layout{.sizes = pinned(tensor.sym_sizes()),
                .strides = pinned(tensor.sym_strides()),
                .offset = tensor.sym_storage_offset().guard_int(__FILE__, __LINE__) * item};
  if (is_cpu_memory(tensor)) layout.offset += reinterpret_cast<intptr_t>(storage_bytes(tensor));
  for (int64_t& stride : layout.strides) stride *= item;
  layout.sizes.push_back(item);
  layout.strides.push_back(1);
  return layout;
}

/// The distance from the first element to past the last, ignoring dimensions whose strides are
/// multiples of `period`.
int64_t extent_of(const Layout& layout, int64_t period = INT64_MAX) {
  int64_t extent = 1;
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    if (layout.strides[dim] % period != 0) extent += (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  return extent;
}

/// Whether the layouts cover disjoint ranges of addresses, modulo `period`.
bool are_interleaved(const std::vector<Layout>& layouts, int64_t period) {
  std::vector<std::pair<int64_t, int64_t>> parts;
  parts.reserve(layouts.size());
  for (const Layout& layout : layouts)
    parts.emplace_back(layout.offset % period,
                       (layout.offset % period) + extent_of(layout, period));
  std::ranges::sort(parts);
  const auto meet = [](const auto& a, const auto& b) { return a.second > b.first; };
  return std::ranges::adjacent_find(parts, meet) == parts.end() &&
         parts.back().second <= parts.front().first + period;
}

}  // namespace

Span span_of(const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const bool is_memory = is_cpu_memory(tensor);
  if (!is_memory && (!has_strides(tensor) || !impl.has_storage()))
    return {.space = reinterpret_cast<uintptr_t>(&impl), .end = UINTPTR_MAX};
  Span span;
  if (is_memory) {
    span.begin = reinterpret_cast<uintptr_t>(storage_bytes(tensor));
  } else {
    span.space = reinterpret_cast<uintptr_t>(&storage_of(tensor));
    if (impl.has_symbolic_sizes_strides()) return {.space = span.space, .end = UINTPTR_MAX};
  }
  const size_t item = impl.dtype().itemsize();
  span.is_dense = impl.is_contiguous() || impl.numel() == 0;
  span.begin += impl.storage_offset() * item;
  span.end = span.begin + ((span.is_dense ? impl.numel() : extent_of(layout_of(tensor))) * item);
  return span;
}

bool may_overlap_itself(const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!has_strides(tensor) || (!impl.has_symbolic_sizes_strides() && impl.is_contiguous()))
    return false;
  c10::SmallVector<std::pair<SymInt, SymInt>, 5> steps;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.sym_size(dim).sym_le(1).guard_or_false(__FILE__, __LINE__)) continue;
    steps.emplace_back(tensor.sym_stride(dim), tensor.sym_size(dim));
  }
  // There is no overlap if each stride exceeds the extent of the dimensions with smaller strides.
  for (const auto& own : steps) {
    SymInt extent = 0;
    for (const auto& other : steps) {
      if (&other != &own && other.first.sym_le(own.first).guard_or_false(__FILE__, __LINE__))
        extent += other.first * (other.second - 1);
    }
    if (own.first.sym_le(extent).guard_or_false(__FILE__, __LINE__)) return true;
  }
  return false;
}

bool may_overlap(at::TensorList tensors) {
  if (std::ranges::any_of(tensors, may_overlap_itself)) return true;
  if (tensors.size() < 2) return false;
  const std::vector<Layout> layouts = c10::fmap(tensors, byte_layout);
  const auto separates = [&](int64_t period) {
    return period > 0 && are_interleaved(layouts, period);
  };
  return !separates(INT64_MAX) && std::ranges::none_of(layouts.front().strides, separates);
}

bool can_hold_together(at::TensorList targets, at::TensorList values) {
  const std::vector<Layout> layouts = c10::fmap(targets, byte_layout);
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (const Layout& layout : layouts) {
    begin = std::min(begin, layout.offset);
    end = std::max(end, layout.offset + extent_of(layout));
  }
  const Tensor trial =
      aten::empty({end - begin}, at::TensorOptions(at::kByte).device(targets.front().device()));
  std::vector<std::pair<Tensor, Tensor>> writes;
  writes.reserve(targets.size());
  for (size_t at = 0; at < targets.size(); ++at) {
    const Layout& layout = layouts[at];
    const Tensor run = values[at].detach().unsqueeze(-1).clone(at::MemoryFormat::Contiguous);
    writes.emplace_back(trial.as_strided(layout.sizes, layout.strides, layout.offset - begin),
                        run.view(at::kByte));
    writes.back().first.copy_(writes.back().second);
  }
  return std::ranges::all_of(writes,
                             [](const auto& write) { return write.first.equal(write.second); });
}

}  // namespace tensorgrove::leaf
