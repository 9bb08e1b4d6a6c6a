#include "tensorgrove/replay/state.h"

#include <cmath>

#include "tensorgrove/replay/ring.h"

namespace tensorgrove::replay {
namespace {

template <class T>
Tensor scalar(T value) {
  const Array<T> made({});
  made.items[0] = value;
  return made.tensor;
}

}  // namespace

Tensor saved_integer(int64_t value) { return scalar(value); }

Tensor saved_real(double value) { return scalar(value); }

Tensor saved_tensor(const TensorDict& state, const Path& path, at::ScalarType dtype, int64_t rank) {
  const Value value = state.get(path);
  if (!value.is_tensor() || value.tensor().scalar_type() != dtype || value.tensor().dim() != rank) {
    fail(ErrorKind::Value, "the state of a replay buffer needs an entry ", path, " of dtype ",
         dtype_name(dtype), " with ", rank, " dimensions");
  }
  return readable("load", value.tensor(), dtype);
}

int64_t integer_in(const TensorDict& state, const Path& path, int64_t least, int64_t most) {
  const int64_t value = items_of<int64_t>(saved_tensor(state, path, at::kLong, 0))[0];
  if (value < least || value > most)
    fail(ErrorKind::Value, "the saved ", path, " is ", value, ", not from ", least, " to ", most);
  return value;
}

double real_in(const TensorDict& state, const Path& path) {
  const double value = items_of<double>(saved_tensor(state, path, at::kDouble, 0))[0];
  if (!std::isfinite(value) || value < 0)
    fail(ErrorKind::Value, "the saved ", path, " is ", value, ", not a finite number from 0 on");
  return value;
}

}  // namespace tensorgrove::replay
