#include "containers/bind.h"
#include "runtime/paths.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/storage/consolidated.h"
#include "tensorgrove/storage/mapped_file.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::python {
namespace {

TensorDict shared(const TensorDict& self) {
  // Tensors that are mapped from a file stay there, so the non-tensor data must stay read-only.
  bool has_shared_file = false;
  share_memory_(self, [&](const Tensor& tensor) {
    to_python(tensor).attr("share_memory_")();
    has_shared_file = has_shared_file || storage::is_tied_to_file(tensor);
  });
  return storage::share_text(self, /*replaces_refusals=*/!has_shared_file);
}

TensorDict consolidated(const TensorDict& self, const std::optional<std::filesystem::path>& file,
                        const std::optional<at::Device>& device, bool non_blocking, bool inplace,
                        bool share, bool pin) {
  if (is_consolidated(self) && !file && !device && !share && !pin) return self;
  if (inplace) check_in_memory("consolidate", self);
  if (file && (pin || (device && !device->is_cpu())))
    fail(ErrorKind::Runtime, "consolidate: a file is on the CPU, and cannot be pinned");
  TensorDict result =
      file ? storage::save_consolidated(in_memory(self), *file)
           : consolidate(self, {.device = device, .pin_memory = pin, .non_blocking = non_blocking});
  if (inplace) result = replace_contents_locked("consolidate", self, result);
  return share ? shared(result) : result;
}

}  // namespace

void bind_placement(const Type& type) {
  type.def("_consolidate", &consolidated, "filename"_a.none(), "device"_a.none(), "non_blocking"_a,
           "inplace"_a, "share_memory"_a, "pin_memory"_a)
      .def("is_consolidated", &is_consolidated,
           "Whether all tensors are views of one buffer, as `consolidate` makes them.")
      .def("share_memory_", &shared, "Moves every tensor to shared memory, and locks.")
      .def("is_shared", &is_shared,
           "Whether other processes that get this tensordict see its writes.")
      .def(
          "pin_memory",
          [](const TensorDict& self, nb::handle /*num_threads*/, bool inplace) {
            return maybe_in_place("pin_memory", self, inplace, pin_memory);
          },
          "num_threads"_a = nb::none(), "inplace"_a = false, "Every tensor in page-locked memory.")
      .def(
          "pin_memory_",
          [](const TensorDict& self, nb::handle /*num_threads*/) {
            return replace_contents("pin_memory_", self, pin_memory(self));
          },
          "num_threads"_a.none() = 0, "The same in place.")
      .def(
          "record_stream",
          [](const TensorDict& self, nb::handle stream) {
            for (const Tensor& tensor : tensors_of(self))
              to_python(tensor).attr("record_stream")(stream);
            return self;
          },
          "stream"_a, "Marks every tensor as in use by a CUDA stream.");
}

}  // namespace tensorgrove::python
