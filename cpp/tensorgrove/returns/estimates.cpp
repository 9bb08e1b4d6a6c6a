#include "tensorgrove/returns/estimates.h"

#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "tensorgrove/leaf/route.h"
#include "tensorgrove/returns/scan.h"

namespace tensorgrove::returns {
namespace {

/// Each Method, in that order, and the plain sum.
enum class Formula : uint8_t { Gae, TdLambda, Td0, Rewards };

/// One step as numbers, or all steps as tensors.
template <class Number, class Flag>
struct Step {
  Number gamma, lmbda, value, next_value, reward;
  Flag is_last, terminated;
};

/// What a step adds to the decayed result of the one after it.
template <class Number, class Flag>
Number term_of(Formula formula, const Step<Number, Flag>& step) {
  if (formula == Formula::Rewards) return step.reward;
  Number next = unless(step.terminated, step.next_value);
  // Within an episode, the share `lmbda` of the next value gives way to the next return.
  if (formula == Formula::TdLambda)
    next = minus(next, unless(step.is_last, times(step.lmbda, next)));
  const Number target = plus(step.reward, times(step.gamma, next));
  return formula == Formula::Gae ? minus(target, step.value) : target;
}

/// The recurrence gives the advantage for GAE, and else the target. This gives the other of the
/// two.
template <class Number>
Number counterpart(Formula formula, const Number& result, const Number& value) {
  return formula == Formula::Gae ? plus(result, value) : minus(result, value);
}

/// Checked inputs, and what follows from them.
struct Job {
  Formula formula;
  Transitions steps;
  Factor gamma, lmbda;
  c10::DimVector sizes;
  /// Unused for TD(0).
  size_t dim = 0;
  /// Of the results.
  at::ScalarType dtype = at::kFloat;

  at::ScalarType working_dtype() const { return dtype == at::kDouble ? at::kDouble : at::kFloat; }
  Estimate estimate(Tensor result, Tensor other) const {
    if (formula == Formula::Gae) std::swap(result, other);
    return {.advantage = std::move(other), .value_target = std::move(result)};
  }
};

bool broadcasts(c10::IntArrayRef from, c10::IntArrayRef to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t own, int64_t wanted) { return own == 1 || own == wanted; });
}

void check_factor(const char* op, const char* name, const Factor& factor, c10::IntArrayRef sizes) {
  if (const auto* number = std::get_if<double>(&factor)) {
    if (std::isnan(*number) || *number < 0 || *number > 1)
      fail(ErrorKind::Value, op, ": ", name, " must be from 0 to 1, got ", *number);
    return;
  }
  const auto& tensor = std::get<Tensor>(factor);
  if (!tensor.defined() || tensor.is_complex())
    fail(ErrorKind::Type, op, ": ", name, " is not real");
  if (!broadcasts(tensor.sizes(), sizes))
    fail(ErrorKind::Runtime, op, ": ", name, " has shape ", tensor.sizes(),
         ", which does not broadcast to ", sizes);
}

/// That of the values. Where theirs is an integer or a narrow one, the rewards may widen it.
at::ScalarType result_dtype(const Transitions& steps) {
  at::ScalarType dtype = at::kBool;
  for (const Tensor* values : {&steps.value, &steps.next_value}) {
    if (values->defined()) dtype = c10::promoteTypes(dtype, values->scalar_type());
  }
  if (dtype == at::kFloat || dtype == at::kDouble) return dtype;
  dtype = c10::promoteTypes(dtype, steps.reward.scalar_type());
  return c10::isFloatingType(dtype) ? dtype : c10::get_default_dtype_as_scalartype();
}

void check(const char* op, Job& job) {
  Transitions& steps = job.steps;
  if (!steps.terminated.defined()) steps.terminated = steps.done;
  const bool has_values = job.formula != Formula::Rewards;
  const char* first = has_values ? "the next value" : "the reward";
  const Tensor& model = has_values ? steps.next_value : steps.reward;
  if (model.defined()) job.sizes = c10::DimVector(model.sizes());
  const auto check_input = [&](const char* name, const Tensor& input, bool is_flag, bool is_full) {
    if (!input.defined()) fail(ErrorKind::Value, op, ": ", name, " is missing");
    if (is_flag ? input.scalar_type() != at::kBool : input.is_complex())
      fail(ErrorKind::Type, op, ": ", name, " must be ", is_flag ? "boolean" : "real", ", got ",
           input.scalar_type());
    const c10::IntArrayRef own = input.sizes();
    const c10::IntArrayRef sizes = job.sizes;
    if (is_full ? own != sizes : own.size() != sizes.size() || !broadcasts(own, sizes))
      fail(ErrorKind::Runtime, op, ": ", name, " has shape ", own, ", but ", first, " has ", sizes);
  };
  check_input(first, model, false, true);
  if (job.formula == Formula::Gae || steps.value.defined())
    check_input("the value", steps.value, false, true);
  if (has_values) check_input("the reward", steps.reward, false, false);
  if (job.formula == Formula::Td0) {
    steps.done = steps.terminated;
  } else {
    check_input("done", steps.done, true, false);
    if (job.sizes.empty()) fail(ErrorKind::Runtime, op, ": ", first, " has no time dimension");
    job.dim = wrap_dim(op, steps.time_dim, job.sizes.size(), ErrorKind::Runtime);
  }
  check_input("terminated", steps.terminated, true, false);
  check_factor(op, "gamma", job.gamma, job.sizes);
  check_factor(op, "lmbda", job.lmbda, job.sizes);
  job.dtype = result_dtype(steps);
}

/// Also under `no_grad` and in inference mode, since the loop makes no view.
bool can_loop(const leaf::Router& router, const Job& job) {
  const Transitions& steps = job.steps;
  const auto is_plain = [&](const Tensor* input) {
    if (input == nullptr || !input->defined()) return true;
    const bool is_recorded = input->requires_grad() && c10::GradMode::is_enabled();
    return !router.hosted(*input) && router.readable(*input) && !is_recorded &&
           !input->_fw_grad(0).defined();
  };
  return direct_route() &&
         std::ranges::all_of(std::array{&steps.value, &steps.next_value, &steps.reward, &steps.done,
                                        &steps.terminated, std::get_if<Tensor>(&job.gamma),
                                        std::get_if<Tensor>(&job.lmbda)},
                             is_plain);
}

/// An input of the loop: one number for all steps, or contiguous memory with one for each.
template <class Element>
class Column {
 public:
  Column(const Factor& factor, c10::IntArrayRef sizes) {
    if (const auto* number = std::get_if<double>(&factor)) {
      single_ = static_cast<Element>(*number);
      return;
    }
    const auto& tensor = std::get<Tensor>(factor);
    if (!tensor.defined()) return;
    if (tensor.numel() == 1 && tensor.scalar_type() == at::kDouble) {
      single_ = static_cast<Element>(*tensor.const_data_ptr<double>());
      return;
    }
    constexpr at::ScalarType kDtype = c10::CppTypeToScalarType<Element>::value;
    kept_ = tensor.scalar_type() == kDtype ? tensor : tensor.to(kDtype);
    if (kept_.numel() != 1) {
      kept_ = (kept_.sizes() == sizes ? kept_ : kept_.expand(sizes)).contiguous();
      stride_ = 1;
    }
    data_ = static_cast<const Stored*>(kept_.const_data_ptr());
  }
  Column(const Column&) = delete;
  Column& operator=(const Column&) = delete;
  ~Column() = default;

  Element operator[](int64_t at) const { return static_cast<Element>(data_[at * stride_]); }

 private:
  // A boolean tensor that is a view of bytes may hold other values than 0 and 1.
  using Stored = std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>;

  Stored single_{};
  Tensor kept_;
  const Stored* data_ = &single_;
  int64_t stride_ = 0;
};

template <class Real, Formula kFormula>
void loop(const Job& job, Real* results, Real* others) {
  const c10::IntArrayRef sizes = job.sizes;
  const Column<Real> gamma(job.gamma, sizes);
  const Column<Real> lmbda(job.lmbda, sizes);
  const Column<Real> value(job.steps.value, sizes);
  const Column<Real> next_value(job.steps.next_value, sizes);
  const Column<Real> reward(job.steps.reward, sizes);
  const Column<bool> done(job.steps.done, sizes);
  const Column<bool> terminated(job.steps.terminated, sizes);
  const auto compute = [&](int64_t at, bool is_final, Real later) __attribute__((always_inline)) {
    const Step<Real, bool> step{.gamma = gamma[at],
                                .lmbda = lmbda[at],
                                .value = value[at],
                                .next_value = next_value[at],
                                .reward = reward[at],
                                .is_last = is_final || done[at] || terminated[at],
                                .terminated = terminated[at]};
    Real result = term_of(kFormula, step);
    if (kFormula != Formula::Td0)
      result = recur(result, times(step.gamma, step.lmbda), step.is_last, later);
    if (others != nullptr) others[at] = counterpart(kFormula, result, step.value);
    return results[at] = result;
  };
  const int64_t count = c10::multiply_integers(sizes);
  const bool has_time = kFormula != Formula::Td0;
  const int64_t width = has_time ? c10::multiply_integers(sizes.slice(job.dim + 1)) : count;
  const int64_t block = has_time ? width * sizes[job.dim] : count;
  for (int64_t start = 0; start < count; start += block) {
    int64_t at = start + block;
    Real later = 0;
    while (at > start + block - width) later = compute(--at, true, 0);
    // A register carries the result faster than memory does.
    while (at > start && width == 1) later = compute(--at, false, later);
    while (at-- > start) compute(at, false, results[at + width]);
  }
}

template <class Real>
Estimate run_loop(const leaf::Router& router, const Job& job) {
  const auto allocate = [&] {
    return router.can_allocate() ? leaf::allocate(job.sizes, job.working_dtype())
                                 : aten::empty(job.sizes, job.working_dtype());
  };
  const Tensor results = allocate();
  const Tensor others = job.steps.value.defined() ? allocate() : Tensor();
  constexpr std::array kLoops{loop<Real, Formula::Gae>, loop<Real, Formula::TdLambda>,
                              loop<Real, Formula::Td0>, loop<Real, Formula::Rewards>};
  kLoops.at(static_cast<size_t>(job.formula))(
      job, results.mutable_data_ptr<Real>(),
      others.defined() ? others.mutable_data_ptr<Real>() : nullptr);
  return job.estimate(results, others);
}

Estimate run_operators(const Job& job) {
  const Transitions& steps = job.steps;
  const at::TensorOptions options(steps.reward.device());
  const auto real = [&](const Tensor& input) {
    return input.defined() ? input.to(job.working_dtype()).expand(job.sizes) : input;
  };
  const auto factor = [&](const Factor& given) {
    const auto* number = std::get_if<double>(&given);
    return real(number != nullptr ? aten::scalar_tensor(*number, options.dtype(job.working_dtype()))
                                  : std::get<Tensor>(given).to(options.device()));
  };
  Step<Tensor, Tensor> step{.gamma = factor(job.gamma),
                            .lmbda = factor(job.lmbda),
                            .value = real(steps.value),
                            .next_value = real(steps.next_value),
                            .reward = real(steps.reward),
                            .terminated = steps.terminated};
  Tensor result;
  if (job.formula == Formula::Td0) {
    result = term_of(job.formula, step);
  } else {
    const auto dim = static_cast<int64_t>(job.dim);
    c10::DimVector along(job.sizes.size(), 1);
    const int64_t length = along[job.dim] = job.sizes[job.dim];
    const Tensor is_final = aten::arange(length, options).eq(length - 1).view(along);
    step.is_last = steps.done.logical_or(steps.terminated).logical_or(is_final).expand(job.sizes);
    const Recurrence recurrence{.term = term_of(job.formula, step),
                                .decay = times(step.gamma, step.lmbda),
                                .is_last = step.is_last,
                                .dim = dim};
    result = steps.reward.is_cpu() ? scan_in_order(recurrence) : scan_by_doubling(recurrence);
  }
  return job.estimate(
      result, step.value.defined() ? counterpart(job.formula, result, step.value) : Tensor());
}

Estimate run(const char* op, Job job) {
  check(op, job);
  const leaf::Router router;
  const auto looped = job.dtype == at::kDouble ? run_loop<double> : run_loop<float>;
  Estimate estimate = can_loop(router, job) ? looped(router, job) : run_operators(job);
  for (Tensor* result : {&estimate.advantage, &estimate.value_target}) {
    if (result->defined() && result->scalar_type() != job.dtype) *result = result->to(job.dtype);
  }
  return estimate;
}

}  // namespace

const char* name_of(Method method) {
  if (method == Method::Gae) return "GAE";
  return method == Method::Td0 ? "TD(0)" : "TD(lambda)";
}

Estimate estimate(Method method, const Transitions& steps, const Factor& gamma,
                  const Factor& lmbda) {
  const auto formula = static_cast<Formula>(method);
  return run(name_of(method), {.formula = formula, .steps = steps, .gamma = gamma, .lmbda = lmbda});
}

Tensor reward2go(const Tensor& reward, const Tensor& done, const Factor& gamma, int64_t time_dim) {
  const Transitions steps{.reward = reward, .done = done, .time_dim = time_dim};
  return run("reward2go",
             {.formula = Formula::Rewards, .steps = steps, .gamma = gamma, .lmbda = 1.0})
      .value_target;
}

}  // namespace tensorgrove::returns
