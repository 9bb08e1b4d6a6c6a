#include "tensorgrove/nn/key_routing.h"

#include "tensorgrove/ops/detail/edit.h"

namespace tensorgrove::nn {

std::vector<Value> read_inputs(const TensorDict& td, c10::ArrayRef<Path> in_keys) {
  std::vector<Value> inputs;
  inputs.reserve(in_keys.size());
  for (const Path& key : in_keys) inputs.push_back(td.get(key));
  return inputs;
}

void write_outputs(const TensorDict& td, c10::ArrayRef<Path> out_keys,
                   c10::ArrayRef<Value> outputs) {
  if (outputs.size() != out_keys.size()) {
    fail(ErrorKind::Runtime, "the module returned ", outputs.size(), " values for the out_keys ",
         out_keys, ", expected ", out_keys.size());
  }
  static const Path discard = "_";
  const leaf::Router router;
  Edit edit("module output", router);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (out_keys[i] == discard) continue;
    edit.set(td, out_keys[i], outputs[i]);
  }
  edit.commit();
}

}  // namespace tensorgrove::nn
