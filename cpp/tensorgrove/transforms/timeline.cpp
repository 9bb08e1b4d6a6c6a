#include "tensorgrove/transforms/timeline.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/env/rows.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/leaf/wide_unsigned.h"

namespace tensorgrove {

Timeline::Timeline(const char* name, const TensorDict& rollout, const Path& done)
    : dim_(std::ssize(rollout.batch_size()) - 1) {
  if (dim_ < 0) fail(ErrorKind::Value, name, ": stored data needs a batch dimension for time");
  const std::vector<Name> names = rollout->header.names.list(rollout.dim());
  if (const auto time = std::ranges::find(names, "time"); time != names.end())
    dim_ = time - names.begin();
  const Path key = Path(step_keys().next) / done;
  const auto add_end = [&](const Path& flag) {
    if (!rollout.contains(flag)) return;
    const Tensor ends =
        row_mask(flag, rollout.tensor(flag, name), rollout.child(Path(flag.parent())).batch_size());
    ends_ = ends_.defined() ? ends_.logical_or(ends) : ends;
  };
  add_end(key);
  if (!ends_.defined() && key.back() == step_keys().done) {
    add_end(Path(key.parent()) / step_keys().terminated);
    add_end(Path(key.parent()) / step_keys().truncated);
  }
  if (!ends_.defined()) {
    const Tensor sample = first_tensor(rollout);
    ends_ = leaf::zeros(leaf::Router(), pinned(rollout.batch_size()), at::kBool,
                        sample.defined() ? sample.device() : at::kCPU);
  }
}

Tensor Timeline::times() const {
  c10::DimVector sizes(ends_.dim(), 1);
  sizes[dim_] = ends_.size(dim_);
  return aten::arange(sizes[dim_], ends_.options().dtype(at::kLong)).view(sizes);
}

Tensor Timeline::counted(const Tensor& starts) const {
  return times().sub(std::get<0>(times().mul(starts).cummax(dim_)));
}

Tensor Timeline::steps_before() const { return counted(ends_.roll(1, dim_)); }

Tensor Timeline::steps_after() const { return counted(ends_.flip(dim_)).flip(dim_); }

Tensor Timeline::shifted(const Tensor& values, const Tensor& offsets) const {
  return leaf::gather(values, dim_,
                      unsqueezed_as(times().add(offsets), values).expand(values.sizes()));
}

Tensor unsqueezed_as(const Tensor& tensor, const Tensor& like) {
  return leaf::aligned(leaf::Router(), tensor, like.dim());
}

}  // namespace tensorgrove
