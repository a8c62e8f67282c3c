#include "cases/device_operands.h"

#include "gpu/fill.h"

namespace solgemm::cli {

DeviceOperands::DeviceOperands(const Capacity& capacity, size_t spare_bytes)
    : spare_bytes_(spare_bytes),
      tokens_(allocate<uint16_t>(capacity.tokens + (spare_bytes / sizeof(uint16_t)))),
      weights_(allocate<uint16_t>(capacity.weights + (spare_bytes / sizeof(uint16_t)))),
      bias_(allocate<uint16_t>(capacity.bias + (spare_bytes / sizeof(uint16_t)))),
      output_(allocate<std::byte>(capacity.output_bytes + spare_bytes)) {
  if (capacity.packed_bytes > 0) packed_.room(capacity.packed_bytes + spare_bytes);
}

Operands DeviceOperands::generate(const Case& problem, cudaStream_t stream) {
  Operands operands{.tokens = tokens_.get(), .output = output_.get()};
  fill_normal(tokens_.get(), problem.m * problem.k, problem.dtype, kTokenValues, stream);
  if (problem.with_bias) {
    fill_normal(bias_.get(), problem.weight_rows(), problem.dtype, kBiasValues, stream);
    operands.bias = bias_.get();
  }
  return with_new_weights(operands, problem, 0, weights_.get(), packed_, stream);
}

Operands DeviceOperands::copy(const Case& problem, const Operands& source, size_t shift,
                              cudaStream_t stream) {
  const auto move_bytes = [&](void* memory, const void* from, size_t bytes) {
    void* to = static_cast<std::byte*>(memory) + shift;
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream),
               "moving an input");
    return to;
  };
  const auto move = [&](const DeviceArray<uint16_t>& memory, const uint16_t* from, size_t count) {
    return static_cast<uint16_t*>(move_bytes(memory.get(), from, count * sizeof(uint16_t)));
  };
  Operands moved = source;
  moved.tokens = move(tokens_, source.tokens, problem.m * problem.k);
  moved.weights = move(weights_, source.weights, problem.weight_rows() * problem.k);
  if (problem.packed) {
    const solgemm_packed& packed = source.packed;
    moved.packed.data =
        move_bytes(packed_.room(packed.bytes + spare_bytes_), packed.data, packed.bytes);
  }
  if (problem.with_bias) moved.bias = move(bias_, source.bias, problem.weight_rows());
  moved.output = output_.get() + shift;
  fill_zero(moved.output, problem.output_bytes(), stream);
  return moved;
}

Operands with_new_weights(Operands operands, const Case& problem, uint64_t variant,
                          uint16_t* weights, GrowingBuffer& packed, cudaStream_t stream) {
  fill_normal(weights, problem.weight_rows() * problem.k, problem.dtype,
              weight_values(problem, variant), stream);
  operands.weights = weights;
  if (problem.packed) {
    operands.packed = pack_weights(problem, weights, SOLGEMM_CUDA, stream,
                                   [&](size_t bytes) { return packed.room(bytes); });
  }
  return operands;
}

}  // namespace solgemm::cli
