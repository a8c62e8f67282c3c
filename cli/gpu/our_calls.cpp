#include "gpu/our_calls.h"

#include "cases/allowed_plans.h"
#include "cuda_backend.h"
#include "results.h"

namespace solgemm::cli {
namespace {

solgemm_args cuda_args(const Case& problem, const Operands& operands, cudaStream_t stream) {
  solgemm_args args = gemm_args(problem, operands, SOLGEMM_CUDA);
  args.stream = stream;
  return args;
}

Launch public_call(const Case& problem) {
  return [problem](const Operands& operands, cudaStream_t stream) {
    const solgemm_args args = cuda_args(problem, operands, stream);
    check_status(solgemm_gemm(&args));
  };
}

}  // namespace

Launch launch_under(const internal::Plan& plan, const Case& problem, const internal::Gpu& gpu) {
  return [problem, plan, gpu](const Operands& operands, cudaStream_t stream) {
    internal::launch(internal::checked_problem(cuda_args(problem, operands, stream)), plan, gpu);
  };
}

OurCalls::OurCalls(const Case& problem, const Operands& operands, const internal::Gpu& gpu,
                   const Settings& settings)
    : problem_(problem),
      gpu_(gpu),
      without_(settings.without),
      forced_(!settings.plan.empty() || !without_.empty()),
      plan_(internal::find_plan(
          shape_of(problem), gpu,
          settings.plan.empty() ? planned(cuda_args(problem, operands, nullptr)) : settings.plan)) {
  if (!without_.empty()) plan_ = on_the_same_kernel(problem);
  one_row_plan_ = on_the_same_kernel(problem.with_rows(1));
}

Contender OurCalls::as_asked() const {
  return {std::string(kOurs), forced_ ? under(plan_, problem_) : public_call(problem_)};
}

Contender OurCalls::with_constant_weights() const {
  Case constant = problem_;
  constant.flags = SOLGEMM_CONSTANT_WEIGHTS;
  return {std::string(kOursConstant), under(plan_, constant)};
}

Contender OurCalls::with_dense_weights() const {
  const Case dense = problem_.dense();
  return {std::string(kOursDense),
          forced_ ? under(on_the_same_kernel(dense), dense) : public_call(dense)};
}

Contender OurCalls::on_one_row() const {
  return {kLastRowAlone, under(one_row_plan_, problem_.with_rows(1))};
}

std::vector<Contender> OurCalls::under_every_plan() const {
  std::vector<Contender> contenders;
  for (const internal::Plan& plan :
       allowed_plans(shape_of(problem_), gpu_, plan_.kernel, without_)) {
    contenders.push_back({internal::plan_name(plan), under(plan, problem_)});
  }
  return contenders;
}

internal::Plan OurCalls::on_the_same_kernel(const Case& problem) const {
  const internal::Shape shape = shape_of(problem);
  const bool portable = plan_.kernel == internal::Kernel::kPortable;
  const internal::Kernel kernel = portable ? plan_.kernel : best_kernel(shape, gpu_);
  return without_.empty() ? choose_plan(shape, gpu_, kernel)
                          : allowed_plans(shape, gpu_, kernel, without_).front();
}

}  // namespace solgemm::cli
