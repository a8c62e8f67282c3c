// cuBLAS is column-major, so every call computes the transpose: C^T[n, m] = B[n, k] * A^T[k, m].
#include "peers/cublas.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <fmt/core.h>

#include <stdexcept>

#include "gpu/resources.h"
#include "gpu/shared_library.h"

namespace solgemm::cli {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;

struct LtApi {
  SharedLibrary library{"libcublasLt.so.13"};
  SOLGEMM_IMPORT(cublasLtGetStatusString);
  SOLGEMM_IMPORT(cublasLtMatmul);
  SOLGEMM_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  SOLGEMM_IMPORT(cublasLtMatmulDescCreate);
  SOLGEMM_IMPORT(cublasLtMatmulDescDestroy);
  SOLGEMM_IMPORT(cublasLtMatmulDescSetAttribute);
  SOLGEMM_IMPORT(cublasLtMatrixLayoutCreate);
  SOLGEMM_IMPORT(cublasLtMatrixLayoutDestroy);
  SOLGEMM_IMPORT(cublasLtMatmulPreferenceCreate);
  SOLGEMM_IMPORT(cublasLtMatmulPreferenceDestroy);
  SOLGEMM_IMPORT(cublasLtMatmulPreferenceSetAttribute);
};

struct BlasApi {
  // Spelt out, because the header overloads this one.
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*,
                                cudaDataType, int, const void*, void*, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);

  SharedLibrary library{"libcublas.so.13"};
  SOLGEMM_IMPORT(cublasCreate_v2);
  SOLGEMM_IMPORT(cublasDestroy_v2);
  SOLGEMM_IMPORT(cublasGetVersion_v2);
  SOLGEMM_IMPORT(cublasSetMathMode);
  SOLGEMM_IMPORT(cublasSetStream_v2);
  SOLGEMM_IMPORT(cublasSetWorkspace_v2);
  GemmEx* gemm_ex = library.function<GemmEx>("cublasGemmEx");
};

const LtApi& lt() {
  static const LtApi api;
  return api;
}

const BlasApi& blas() {
  lt();  // first, so that cuBLAS finds it wherever it lies
  static const BlasApi api;
  return api;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuBLAS: {}", lt().cublasLtGetStatusString(status)));
}

// The handle that `create` makes, owned.
template <typename Object, typename Create, typename... Arguments>
auto make(Create create, cublasStatus_t (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...));
  return std::shared_ptr<Object>(object, destroy);
}

cudaDataType type_of(const Case& problem) {
  return problem.dtype == SOLGEMM_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

cudaDataType output_type_of(const Case& problem) {
  return problem.f32_output ? CUDA_R_32F : type_of(problem);
}

// PyTorch's sizes. The choice of kernel depends on them.
size_t pytorch_workspace_bytes() {
  const bool hopper_or_later = device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9;
  return size_t{1024} * (hopper_or_later ? 32768 : 8320);
}

struct LtMatmul {
  explicit LtMatmul(const Case& problem)
      : weights(layout(type_of(problem), problem.k, problem.weight_rows())),
        tokens(layout(type_of(problem), problem.k, problem.m)),
        output(layout(output_type_of(problem), problem.weight_rows(), problem.m)),
        with_bias(Cublas::fuses_bias(problem)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (with_bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  }

  static std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(cudaDataType type, int64_t rows,
                                                              int64_t columns) {
    return make(lt().cublasLtMatrixLayoutCreate, lt().cublasLtMatrixLayoutDestroy, type, rows,
                columns, rows);
  }

  template <typename Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(lt().cublasLtMatmulDescSetAttribute(operation.get(), attribute,
                                              static_cast<const void*>(&value), sizeof(Value)));
  }

  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation =
      make(lt().cublasLtMatmulDescCreate, lt().cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F,
           CUDA_R_32F);
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> weights;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> tokens;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> output;
  bool with_bias;
};

}  // namespace

struct Cublas::Session {
  size_t workspace_bytes = pytorch_workspace_bytes();
  DeviceArray<uint8_t> workspace = allocate<uint8_t>(workspace_bytes);
  std::shared_ptr<cublasContext> handle = make(blas().cublasCreate_v2, blas().cublasDestroy_v2);

  // A cuBLAS handle is a cuBLASLt handle too.
  [[nodiscard]] cublasLtHandle_t lt_handle() const {
    return reinterpret_cast<cublasLtHandle_t>(handle.get());
  }

  void gemm(const Case& problem, const void* tokens, const void* weights, void* output,
            cudaDataType output_type, cublasMath_t math) const {
    const auto m = static_cast<int>(problem.m);
    const auto n = static_cast<int>(problem.weight_rows());
    const auto k = static_cast<int>(problem.k);
    check(blas().cublasSetMathMode(handle.get(), math));
    check(blas().gemm_ex(handle.get(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &kOne, weights,
                         type_of(problem), k, tokens, type_of(problem), k, &kZero, output,
                         output_type, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
  }

  void run(const LtMatmul& matmul, const cublasLtMatmulAlgo_t& algorithm, const Operands& operands,
           cudaStream_t stream) const {
    if (matmul.with_bias) matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    check(lt().cublasLtMatmul(lt_handle(), matmul.operation.get(), &kOne, operands.weights,
                              matmul.weights.get(), operands.tokens, matmul.tokens.get(), &kZero,
                              operands.output, matmul.output.get(), operands.output,
                              matmul.output.get(), &algorithm, workspace.get(), workspace_bytes,
                              stream));
  }
};

Cublas::Cublas(cudaStream_t stream) : session_(std::make_unique<Session>()) {
  // In this order: setting the stream drops the workspace.
  check(blas().cublasSetStream_v2(session_->handle.get(), stream));
  check(blas().cublasSetWorkspace_v2(session_->handle.get(), session_->workspace.get(),
                                     session_->workspace_bytes));
}

Cublas::~Cublas() = default;

std::string Cublas::version() const {
  int version = 0;
  check(blas().cublasGetVersion_v2(session_->handle.get(), &version));
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Launch Cublas::as_pytorch(const Case& problem) const {
  if (fuses_bias(problem)) return lt_algorithms(problem, 1).front();
  return [this, problem](const Operands& operands, cudaStream_t /*stream*/) {
    session_->gemm(problem, operands.tokens, operands.weights, operands.output,
                   output_type_of(problem), CUBLAS_DEFAULT_MATH);
  };
}

std::vector<Launch> Cublas::lt_algorithms(const Case& problem, int most) const {
  const LtMatmul matmul(problem);
  if (matmul.with_bias) {
    // The heuristic only looks at the pointer's alignment.
    matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, session_->workspace.get());
  }
  const auto preference =
      make(lt().cublasLtMatmulPreferenceCreate, lt().cublasLtMatmulPreferenceDestroy);
  check(lt().cublasLtMatmulPreferenceSetAttribute(preference.get(),
                                                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &session_->workspace_bytes, sizeof(size_t)));
  std::vector<cublasLtMatmulHeuristicResult_t> found(most);
  int count = 0;
  check(lt().cublasLtMatmulAlgoGetHeuristic(
      session_->lt_handle(), matmul.operation.get(), matmul.weights.get(), matmul.tokens.get(),
      matmul.output.get(), matmul.output.get(), preference.get(), most, found.data(), &count));
  found.resize(count);

  std::vector<Launch> launches;
  for (const cublasLtMatmulHeuristicResult_t& result : found) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    launches.emplace_back([this, matmul, result](const Operands& operands, cudaStream_t stream) {
      session_->run(matmul, result.algo, operands, stream);
    });
  }
  if (launches.empty()) throw std::runtime_error("cuBLASLt has no algorithm for this shape");
  return launches;
}

void Cublas::multiply_in_fp32(const Case& problem, const uint16_t* tokens, const uint16_t* weights,
                              float* sums) const {
  session_->gemm(problem, tokens, weights, sums, CUDA_R_32F,
                 CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

}  // namespace solgemm::cli
