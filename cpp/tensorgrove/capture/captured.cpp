#include "tensorgrove/capture/captured.h"

namespace tensorgrove {

Captured::Captured(capture::Function function)
    : function_(std::move(function)),
      cache_(std::make_shared<capture::Cache>(capture::Cache::Trust::Vouched)) {
  if (!function_) fail(ErrorKind::Value, "Captured: the function is empty");
}

Captured::Captured(std::function<TensorDict(const TensorDict&)> function)
    : Captured(!function ? capture::Function()
                         : [function = std::move(function)](c10::ArrayRef<Value> arguments) {
                             if (arguments.size() != 1 || !arguments[0].is_nested())
                               fail(ErrorKind::Type, "Captured: the function takes one tensordict");
                             const TensorDict& input = arguments[0].node();
                             const TensorDict result = function(input);
                             return std::vector<Value>{result.defined() ? result : input};
                           }) {}

std::vector<Value> Captured::operator()(c10::ArrayRef<Value> arguments) const {
  capture::Inspector inspector;
  return cache_->call(function_, arguments, inspector).results;
}

TensorDict Captured::operator()(const TensorDict& input) const {
  const Value argument = input;
  const std::vector<Value> results = (*this)(c10::ArrayRef<Value>(argument));
  if (results.size() != 1 || !results[0].is_nested())
    fail(ErrorKind::Type, "Captured: the function did not return one tensordict");
  return results[0].node();
}

}  // namespace tensorgrove
