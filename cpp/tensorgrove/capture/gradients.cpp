#include "tensorgrove/capture/gradients.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "tensorgrove/capture/recording.h"

namespace tensorgrove::capture {
namespace {

bool is_alone_on_storage(const Tensor& tensor) {
  return leaf::is_cpu_memory(tensor) && tensor.is_non_overlapping_and_dense() &&
         tensor.nbytes() == tensor.storage().nbytes() && !tensor.requires_grad();
}

}  // namespace

bool Parameters::add(c10::ArrayRef<Tensor> tensors) {
  std::unordered_set<const c10::TensorImpl*> seen;
  for (const auto& own : known_) seen.insert(own._unsafe_get_target());
  const size_t before = known_.size();
  for (const Tensor& tensor : tensors) {
    if (tensor.requires_grad() && tensor.is_leaf() &&
        seen.insert(tensor.unsafeGetTensorImpl()).second)
      known_.emplace_back(tensor.getIntrusivePtr());
  }
  return known_.size() > before;
}

std::vector<Tensor> Parameters::all() {
  std::erase_if(known_, [](const auto& own) { return own.expired(); });
  std::vector<Tensor> alive;
  for (const auto& own : known_) {
    if (Tensor tensor(own.lock()); tensor.defined()) alive.push_back(std::move(tensor));
  }
  return alive;
}

Gradients::Gradients(c10::ArrayRef<Tensor> parameters) {
  for (const Tensor& parameter : parameters) entries_.push_back({parameter, parameter.grad()});
}

void Gradients::finish(Recording& recording, Tensors& inputs) {
  for (Entry& entry : entries_) {
    const Tensor& now = entry.parameter.grad();
    if (!now.is_same(entry.gradient)) entry.after = now.defined() ? After::Set : After::Cleared;
    if (!entry.gradient.defined()) continue;
    if (!recording.uses(entry.gradient)) {
      entry.before = Before::Unused;
      entry.gradient.reset();
    } else if (is_alone_on_storage(entry.gradient) && recording.add_input(entry.gradient)) {
      entry.before = Before::Input;
      inputs.push_back(std::exchange(entry.gradient, recording.inputs.back()));
    } else {
      entry.before = Before::Same;
    }
  }
}

bool Gradients::holds() const {
  return std::ranges::all_of(entries_, [](const Entry& entry) {
    const Tensor& now = entry.parameter.grad();
    if (entry.before == Before::Same) return now.is_same(entry.gradient);
    if (entry.before != Before::Input) return now.defined() == (entry.before == Before::Unused);
    return now.defined() && is_alone_on_storage(now) && now.dtype() == entry.gradient.dtype() &&
           now.sizes() == entry.gradient.sizes() && now.strides() == entry.gradient.strides();
  });
}

Gradients::Tensors Gradients::inputs(c10::ArrayRef<Tensor> arguments) const {
  Tensors all(arguments.begin(), arguments.end());
  for (const Entry& entry : entries_) {
    if (entry.before == Before::Input) all.push_back(entry.parameter.grad());
  }
  return all;
}

void Gradients::add_results(std::vector<Value>& results) const {
  for (const Entry& entry : entries_) {
    if (entry.after == After::Set) results.emplace_back(entry.parameter.grad());
  }
}

void Gradients::deliver(std::vector<Value>& results) const {
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (entry.after == After::Cleared) entry.parameter.mutable_grad().reset();
    if (entry.after != After::Set) continue;
    entry.parameter.mutable_grad() = results.back().tensor();
    results.pop_back();
  }
}

}  // namespace tensorgrove::capture
