#include "tensorgrove/ops/pointwise.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/result_type.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/kernels.h"
#include "tensorgrove/leaf/overlap.h"
#include "tensorgrove/leaf/writes.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

using Arguments = Broadcast::Arguments;
using leaf::is_same_view;
using leaf::Kernel;

/// The operator's arguments for one leaf. The leaf comes first.
struct Job {
  Arguments arguments;

  const Tensor& target() const { return std::get<Tensor>(arguments.front()); }
  c10::ArrayRef<HostArg> operands() const { return c10::ArrayRef<HostArg>(arguments).slice(1); }
};

/// Runs `action` for a job on `td`. If that throws, the job's key is looked up for the message.
template <class Action>
void with_key_in_errors(const char* op, const TensorDict& td, const Job& job,
                        const Action& action) {
  try {
    action();
  } catch (const std::exception&) {
    for_each_stored(td, [&](const Trail& trail, const Value& value) {
      if (value.tensor().is_same(job.target())) leaf::naming_entry(op, trail, [] { throw; });
    });
    throw;
  }
}

/// One operator, on one leaf at a time or on many at once.
class Computation {
 public:
  Computation(const std::string& name, const PointwiseOptions& options, bool in_place)
      : name_(in_place ? in_place_name(name) : name),
        operator_(name_),
        options_(options),
        kernel_(options.keywords.empty() && !options.reversed ? leaf::kernel_for(name)
                                                              : Kernel::None),
        in_place_(in_place) {}

  const leaf::Router& router() const { return router_; }

  Tensor run(Arguments& arguments) const {
    if (has_kernel(arguments)) {
      const auto& tensor = std::get<Tensor>(arguments[0]);
      if (!in_place_) return leaf::run_kernel(kernel_, tensor, arguments[1]);
      leaf::run_kernel_(kernel_, tensor, arguments[1]);
      return {};
    }
    // With a number, ATen's mul_ rounds it to a half-precision leaf's dtype. Python's does not.
    if (const auto* number = std::get_if<at::Scalar>(&arguments.back());
        number != nullptr && name_ == "mul_" && !router_.hosted(std::get<Tensor>(arguments[0])))
      arguments.back() = at::native::wrapped_scalar_tensor(*number);
    const auto is_number = [](const HostArg& own) {
      return std::holds_alternative<at::Scalar>(own);
    };
    if (options_.reversed || (std::ranges::any_of(arguments, is_number) &&
                              !operator_.accepts(arguments, options_.keywords)))
      make_tensors(arguments);
    if (options_.reversed) std::swap(arguments[0], arguments[1]);
    return operator_(router_, arguments, options_.keywords);
  }

  /// The results of one fused call; nothing if there is no such call for these jobs.
  std::optional<Tensors> run_fused(const std::vector<Job>& jobs) const {
    if (jobs.size() < 2 || options_.reversed) return std::nullopt;
    Arguments arguments = jobs.front().arguments;
    std::vector<std::vector<Tensor>> lists(arguments.size());
    for (size_t at = 0; at < arguments.size(); ++at) {
      if (!std::holds_alternative<Tensor>(arguments[at])) continue;
      for (const Job& job : jobs) {
        lists[at].push_back(std::get<Tensor>(job.arguments[at]));
        if (!router_.fuses(lists[at].back())) return std::nullopt;
      }
      arguments[at] = at::TensorList(lists[at]);
    }
    const leaf::Operator fused("_foreach_" + name_);
    if (!fused.accepts(arguments, options_.keywords)) return std::nullopt;
    return fused.all_results(router_, arguments, options_.keywords);
  }

  /// Throws what running `job` in place would, without touching its target. Returns whether
  /// one of our own kernels can run it.
  bool dry_run(const Job& job) const {
    const Tensor& target = job.target();
    if (has_kernel(job.arguments)) return true;
    TORCH_CHECK(
        !leaf::overlaps_itself(target),
        "the tensor is expanded, so several of its elements share one place. Call clone() first.");
    leaf::check_autograd_allows_write(target, target);
    bool cannot_fail = target.scalar_type() == at::kFloat || target.scalar_type() == at::kDouble;
    for (const HostArg& argument : job.operands()) {
      if (const auto* tensor = std::get_if<Tensor>(&argument)) {
        TORCH_CHECK(target.is_nested() || (tensor->dim() <= target.dim() &&
                                           broadcasts_to(tensor->sym_sizes(), target.sym_sizes())),
                    "an operand of shape ", tensor->sym_sizes(), " does not broadcast to ",
                    target.sym_sizes());
        leaf::check_autograd_allows_write(target, *tensor);
        cannot_fail =
            cannot_fail && tensor->dtype() == target.dtype() && tensor->device() == target.device();
      } else if (const auto* number = std::get_if<at::Scalar>(&argument)) {
        cannot_fail =
            cannot_fail && kernel_ != Kernel::None && !number->isComplex() && !number->isBoolean();
      }
    }
    if (cannot_fail && !name_.starts_with("bitwise")) return false;
    // Any other error depends only on dtypes, devices and numbers, so try it on a single element.
    Arguments sample = job.arguments;
    for (HostArg& argument : sample) {
      if (const auto* tensor = std::get_if<Tensor>(&argument))
        argument = aten::ones(c10::DimVector(tensor->dim(), 1),
                              at::TensorOptions(tensor->dtype()).device(tensor->device()));
    }
    run(sample);
    return false;
  }

  void run_kernel_(const Job& job) const {
    leaf::run_kernel_(kernel_, job.target(), job.arguments[1]);
  }

 private:
  bool has_kernel(const Arguments& arguments) const {
    return kernel_ != Kernel::None && arguments.size() == 2 &&
           leaf::has_kernel(router_, std::get<Tensor>(arguments[0]), arguments[1]);
  }

  static std::string in_place_name(const std::string& name) {
    if (name == "maximum") return "clamp_min_";
    return name == "minimum" ? "clamp_max_" : name + "_";
  }

  /// Turns numbers into tensors that give the same result dtype as the numbers would.
  static void make_tensors(Arguments& arguments) {
    const auto& tensor = std::get<Tensor>(arguments.front());
    for (HostArg& argument : arguments) {
      if (const auto* number = std::get_if<at::Scalar>(&argument))
        argument = aten::scalar_tensor(
            *number, at::TensorOptions(at::result_type(tensor, *number)).device(tensor.device()));
    }
  }

  leaf::Router router_;
  std::string name_;
  leaf::Operator operator_;
  const PointwiseOptions& options_;
  Kernel kernel_;
  bool in_place_;
};

std::vector<Job> list_jobs(const char* name, const Broadcast& broadcast, const leaf::Router& router,
                           const PointwiseOptions& options,
                           c10::function_ref<void(c10::ArrayRef<Value>)> on_store = {}) {
  std::vector<Job> jobs;
  jobs.reserve(estimate_leaves(broadcast.td()));
  const auto add_job = [&](const Site& site, c10::ArrayRef<Value> values) {
    jobs.push_back({.arguments = broadcast.arguments(router, site, values, options.fallback)});
    return Value();
  };
  apply(broadcast.td(), broadcast.others(), add_job,
        {.op = name, .pairing = options.pairing, .on_store = on_store});
  return jobs;
}

/// Jobs whose targets may share elements. They work on copies, which are then written back.
struct Overlap {
  std::vector<Job> jobs;
  std::vector<Tensor> targets;
};

/// Empties `job`, which has the same target as `kept`. Throws if their operands differ.
void drop_repeat(const char* name, const TensorDict& td, const Job& kept, Job& job) {
  const auto agree = [](const HostArg& a, const HostArg& b) {
    const auto* tensor = std::get_if<Tensor>(&a);
    return tensor == nullptr || is_same_view(*tensor, std::get<Tensor>(b)) ||
           tensor->equal(std::get<Tensor>(b));
  };
  with_key_in_errors(name, td, job, [&] {
    TORCH_CHECK(std::ranges::equal(kept.arguments, job.arguments, agree),
                "the tensor is stored twice, with different operands. Call clone() first.");
  });
  job.arguments.clear();
}

/// A job, with the range of memory that it writes.
using Target = std::pair<leaf::Span, Job*>;

/// For jobs whose ranges of memory intersect: moves them to `overlaps` if they may share elements.
void extract_overlap(const char* name, const TensorDict& td, c10::ArrayRef<Target> spans,
                     std::vector<Overlap>& overlaps) {
  std::vector<Job*> kept;
  std::vector<Tensor> targets;
  for (const auto& [span, job] : spans) {
    if (!kept.empty() && is_same_view(targets.back(), job->target())) {
      drop_repeat(name, td, *kept.back(), *job);
    } else {
      kept.push_back(job);
      targets.push_back(job->target());
    }
  }
  if (!leaf::may_overlap(targets)) return;
  Overlap& overlap = overlaps.emplace_back(Overlap{.targets = std::move(targets)});
  for (Job* job : kept) overlap.jobs.push_back({.arguments = std::exchange(job->arguments, {})});
}

struct WrittenMemory {
  /// The memory of all targets, as sorted, disjoint ranges.
  std::vector<leaf::Span> covered;
  std::vector<Overlap> overlaps;
};

/// Removes from `jobs` the repeats of a target, and those whose targets may overlap.
WrittenMemory separate_overlaps(const char* name, const TensorDict& td, std::vector<Job>& jobs) {
  std::vector<Target> spans;
  spans.reserve(jobs.size());
  for (Job& job : jobs) spans.emplace_back(leaf::span_of(job.target()), &job);
  const auto comes_first = [](const Target& a, const Target& b) {
    return a.first.space != b.first.space ? a.first.space < b.first.space
                                          : a.first.begin < b.first.begin;
  };
  if (!std::ranges::is_sorted(spans, comes_first)) std::ranges::sort(spans, comes_first);
  WrittenMemory written;
  written.covered.reserve(spans.size());
  for (size_t first = 0, past = 0; first < spans.size(); first = past) {
    leaf::Span all = spans[first].first;
    for (past = first + 1; past < spans.size(); ++past) {
      const leaf::Span& next = spans[past].first;
      if (next.space != all.space || next.begin >= all.end) break;
      all.end = std::max(all.end, next.end);
    }
    if (past - first > 1 ||
        (!all.is_dense && leaf::may_overlap_itself(spans[first].second->target())))
      extract_overlap(name, td, c10::ArrayRef<Target>(spans).slice(first, past - first),
                      written.overlaps);
    written.covered.push_back(all);
  }
  std::erase_if(jobs, [](const Job& job) { return job.arguments.empty(); });
  return written;
}

/// Whether the jobs apply the same function to every element, so that shared elements agree.
bool are_uniform(const std::vector<Job>& jobs) {
  const auto is_common = [](const HostArg& a, const HostArg& b) {
    const auto* tensor = std::get_if<Tensor>(&a);
    return tensor == nullptr || (tensor->dim() == 0 && tensor->is_same(std::get<Tensor>(b)));
  };
  return std::ranges::all_of(jobs, [&](const Job& job) {
    return job.target().dtype() == jobs.front().target().dtype() &&
           std::ranges::equal(job.operands(), jobs.front().operands(), is_common);
  });
}

/// Plans the writes that do the jobs. Throws if they would give one element different values.
void plan_overlap(const char* name, const TensorDict& td, const Computation& computation,
                  const Overlap& overlap, leaf::Writes& writes) {
  std::vector<Tensor> results;
  results.reserve(overlap.jobs.size());
  for (const Job& job : overlap.jobs) {
    Arguments arguments = job.arguments;
    arguments.front() = results.emplace_back(leaf::clone(computation.router(), job.target()));
    with_key_in_errors(name, td, job, [&] { computation.run(arguments); });
    writes.add(Trail(), job.target(), results.back());
  }
  if (are_uniform(overlap.jobs)) return;
  with_key_in_errors(name, td, overlap.jobs.front(), [&] {
    TORCH_CHECK(leaf::can_hold_together(overlap.targets, results),
                "elements that share memory would get different values. Call clone() first.");
  });
}

/// Copies the operands that lie in `covered`, so that they are read as they were before the writes.
void clone_aliased_operands(const leaf::Router& router, c10::ArrayRef<leaf::Span> covered,
                            std::vector<Job>& jobs) {
  const auto is_tensor = [](const HostArg& argument) {
    return std::holds_alternative<Tensor>(argument);
  };
  if (jobs.empty() || std::ranges::count_if(jobs.front().arguments, is_tensor) == 1) return;
  const auto is_written = [&](const Tensor& operand) {
    const leaf::Span own = leaf::span_of(operand);
    const auto* next = std::ranges::partition_point(covered, [&](const leaf::Span& span) {
      return span.space != own.space ? span.space < own.space : span.end <= own.begin;
    });
    return next != covered.end() && next->space == own.space && next->begin < own.end;
  };
  for (Job& job : jobs) {
    for (size_t at = 1; at < job.arguments.size(); ++at) {
      auto* operand = std::get_if<Tensor>(&job.arguments[at]);
      // Where the elements of a nested tensor lie is not known.
      if (operand != nullptr && (job.target().is_nested() || is_written(*operand)))
        *operand = leaf::clone(router, *operand);
    }
  }
}

bool might_fuse(const leaf::Router& router, const TensorDict& td) {
  const Tensor first = first_tensor(td);
  return first.defined() && router.fuses(first);
}

}  // namespace

TensorDict pointwise(const char* name, const TensorDict& td, c10::ArrayRef<Operand> operands,
                     const PointwiseOptions& options) {
  const Broadcast broadcast(name, td, operands);
  const Computation computation(name, options, /*in_place=*/false);
  const leaf::Router& router = computation.router();
  std::optional<Tensors> fused;
  if (might_fuse(router, td)) {
    try {
      fused = computation.run_fused(list_jobs(name, broadcast, router, options));
    } catch (const c10::Error&) {
      fused.reset();  // leaf by leaf, the error will name its entry
    }
  }
  size_t next = 0;
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    if (fused && next < fused->size()) return std::move((*fused)[next++]);
    Arguments arguments = broadcast.arguments(router, site, values, options.fallback);
    return leaf::naming_entry(name, site.trail, [&] { return computation.run(arguments); });
  };
  TensorDict result =
      apply(broadcast.td(), broadcast.others(), on_leaf,
            {.op = name, .pairing = options.pairing, .drop_empty = DropEmpty::Never});
  return is_locked(td) ? lock_(result) : result;
}

TensorDict pointwise_(const char* name, const TensorDict& td, c10::ArrayRef<Operand> operands,
                      const PointwiseOptions& options) {
  const Broadcast broadcast(name, td, operands);
  if (!broadcast.td().is(td)) {
    fail(ErrorKind::Runtime, name, "_: the operands have batch size ",
         ShapeRef(broadcast.td().batch_size()), ", which does not fit in ",
         ShapeRef(td.batch_size()));
  }
  const Computation computation(name, options, /*in_place=*/true);
  std::vector<StoreChange> stores;
  const auto on_store = [&](c10::ArrayRef<Value> values) {
    const auto on_draft = [&, own = broadcast.operands_for(values)](const TensorDict& draft) {
      pointwise_(name, draft, own, options);
    };
    stores.push_back(
        {.store = values[0].node(), .kind = StoreChange::Kind::Arithmetic, .apply = on_draft});
  };
  // As in `update_`, an operand may have more keys.
  std::vector<Job> jobs =
      list_jobs(name, broadcast, computation.router(),
                {.pairing = options.pairing == Pairing::Same ? Pairing::First : options.pairing,
                 .fallback = options.fallback},
                on_store);
  leaf::WriteCheck check_writable{.op = name, .kind = leaf::WriteCheck::Kind::Arithmetic};
  for (const Job& job : jobs) check_writable(Trail(), job.target());
  // Kernels run for all leaves or none: an ATen call on one view could make its siblings require
  // a gradient, which a kernel would not record.
  bool are_kernels = true;
  for (const Job& job : jobs)
    with_key_in_errors(name, td, job,
                       [&] { are_kernels = computation.dry_run(job) && are_kernels; });
  leaf::Writes writes(name, computation.router(), leaf::WriteCheck::Kind::Arithmetic);
  const WrittenMemory written = separate_overlaps(name, td, jobs);
  for (const Overlap& overlap : written.overlaps)
    plan_overlap(name, td, computation, overlap, writes);
  clone_aliased_operands(computation.router(), written.covered, jobs);
  commit(stores);
  if (are_kernels) {
    for (const Job& job : jobs) computation.run_kernel_(job);
  } else if (!might_fuse(computation.router(), td) || !computation.run_fused(jobs)) {
    for (Job& job : jobs)
      with_key_in_errors(name, td, job, [&] { computation.run(job.arguments); });
  }
  writes.commit();
  return td;
}

}  // namespace tensorgrove
