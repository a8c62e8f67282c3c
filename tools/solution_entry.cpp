// The SOL-ExecBench entry: run(A, B, C) writes C = A * B^T. tools/solution.py adds the library.
// Tensors are read through Python, because PyTorch's C++ headers would double the build's time.
#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>

#include "cuda_backend.h"
#include "error.h"
#include "kernels/portable/launch.h"
#include "plan/planner.h"
#include "problem.h"
#include "solution_plans.h"

namespace solgemm::internal {

// The problem's operands are aligned, so the entry leaves the portable kernel out.
void launch_portable(const Problem& /*problem*/, const Plan& /*plan*/) {
  throw Failure(SOLGEMM_UNSUPPORTED,
                "this solution was made for another GPU, or for rows aligned to 16 bytes");
}

namespace {

namespace py = pybind11;

struct Matrix {
  void* data;
  int64_t rows;
  int64_t columns;
};

Matrix matrix(const char* name, py::handle tensor, py::handle torch, int device) {
  const py::tuple shape = tensor.attr("shape");
  if (shape.size() != 2 || !tensor.attr("dtype").is(torch.attr("float16")) ||
      !tensor.attr("is_contiguous")().cast<bool>() ||
      tensor.attr("get_device")().cast<int>() != device) {
    throw py::value_error(std::string(name) +
                          " must be a contiguous float16 matrix on the current GPU");
  }
  return {.data = reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>()),
          .rows = shape[0].cast<int64_t>(),
          .columns = shape[1].cast<int64_t>()};
}

void run(py::handle a_tensor, py::handle b_tensor, py::handle c_tensor) {
  const py::module_ torch = py::module_::import("torch");
  const py::object stream = torch.attr("cuda").attr("current_stream")();
  const int device = stream.attr("device_index").cast<int>();
  const Matrix a = matrix("A", a_tensor, torch, device);
  const Matrix b = matrix("B", b_tensor, torch, device);
  const Matrix c = matrix("C", c_tensor, torch, device);
  if (a.columns != b.columns || c.rows != a.rows || c.columns != b.rows) {
    throw py::value_error("the shapes must be A[M, K], B[N, K] and C[M, N]");
  }
  if (c.rows == 0 || c.columns == 0) return;

  solgemm_args args{};
  args.m = a.rows;
  args.n = b.rows;
  args.k = a.columns;
  args.a = a.data;
  args.lda = a.columns;
  args.b = b.data;
  args.ldb = b.columns;
  args.c = c.data;
  args.ldc = c.columns;
  args.stream = reinterpret_cast<void*>(stream.attr("cuda_stream").cast<uintptr_t>());
  const Problem problem = checked_problem(args);
  const Gpu gpu = current_gpu();
  const Shape& shape = problem.shape;
  const char* tuned = tuned_plan(shape);
  launch(problem,
         tuned != nullptr ? find_plan(shape, gpu, tuned)
                          : choose_plan(shape, gpu, best_kernel(shape, gpu)),
         gpu);
}

}  // namespace
}  // namespace solgemm::internal

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &solgemm::internal::run); }
