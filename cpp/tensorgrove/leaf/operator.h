#pragma once

#include "tensorgrove/leaf/route.h"

namespace tensorgrove::leaf {

using Args = c10::ArrayRef<HostArg>;
using Keywords = c10::ArrayRef<Keyword>;

/// One of torch's operators, by its name in Python. The overload is chosen by the arguments, and
/// the route by the tensors among them. So an operation on containers needs a name, not a function
/// for each route and overload.
class Operator {
 public:
  /// Start the name with "torch." where the tensor method takes its arguments in another order.
  explicit Operator(std::string name);

  bool accepts(Args args, Keywords keywords = {}) const;
  Tensors all_results(const Router& router, Args args, Keywords keywords = {}) const;
  /// The first result.
  Tensor operator()(const Router& router, Args args, Keywords keywords = {}) const;

  struct Overloads;

 private:
  std::string name_;
  const Overloads* overloads_;
};

}  // namespace tensorgrove::leaf
