/* solgemm: C = A * B^T in 16-bit floats with fp32 accumulation. */
#ifndef SOLGEMM_SOLGEMM_H_
#define SOLGEMM_SOLGEMM_H_

#include <stddef.h>
#include <stdint.h>

#define SOLGEMM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum solgemm_status {
  SOLGEMM_OK = 0,
  SOLGEMM_INVALID_ARGUMENT = 1,
  SOLGEMM_UNSUPPORTED = 2, /* by this build or this GPU */
  SOLGEMM_NO_DEVICE = 3,   /* no GPU, or no driver that can run this build */
  SOLGEMM_CUDA_ERROR = 4,
  SOLGEMM_INTERNAL_ERROR = 5
} solgemm_status;

typedef enum solgemm_backend { SOLGEMM_CUDA = 0, SOLGEMM_CPU = 1 } solgemm_backend;

typedef enum solgemm_dtype { SOLGEMM_F16 = 0, SOLGEMM_BF16 = 1 } solgemm_dtype;

typedef enum solgemm_epilogue {
  SOLGEMM_LINEAR = 0, /* C = A * B^T + bias */
  SOLGEMM_SWIGLU = 1  /* C = silu(gate) * up, each a linear result still in fp32 */
} solgemm_epilogue;

typedef enum solgemm_flag {
  /* No work that may still be running on the stream writes the weights. The kernel may then start
   * to read them before that work ends; A, the bias and C are still touched only after it. */
  SOLGEMM_CONSTANT_WEIGHTS = 1
} solgemm_flag;

/* One call. Zero it, set struct_size, then set what you need: zero is every field's default, and
 * later releases only append fields. Matrices are row-major, and strides count elements. */
typedef struct solgemm_args {
  size_t struct_size; /* sizeof(solgemm_args) */
  int32_t backend;    /* a solgemm_backend: where the pointers point */
  int32_t dtype;      /* a solgemm_dtype, of every operand */
  int64_t m, n, k;
  const void* a; /* [m, k] */
  int64_t lda;
  const void* b; /* [n, k]; for SwiGLU, the gate weight */
  int64_t ldb;
  void* c; /* [m, n] */
  int64_t ldc;
  void* stream;     /* a cudaStream_t of the current device; the CPU back end ignores it */
  const void* bias; /* null, or [n]; for SwiGLU [2n], the gate half first */
  const void* b_up; /* SwiGLU's up weight [n, k]; null if b is [2n, k], the gate half first */
  int64_t ldb_up;
  int32_t epilogue; /* a solgemm_epilogue */
  uint32_t flags;   /* solgemm_flag values, or 0 */
  const char* plan; /* null, or a plan to force. Plan names may change in any release. */
} solgemm_args;

/* On CUDA, queues one kernel on the stream: no workspace, allocation or synchronisation. On the
 * CPU, returns when C is written. A refused call writes nothing. Safe from any thread. */
SOLGEMM_API solgemm_status solgemm_gemm(const solgemm_args* args);

/* Writes the name of the plan that solgemm_gemm would run, cut to `capacity` bytes with its NUL.
 * Only the name's first word is stable: cpu, portable, hopper or blackwell. */
SOLGEMM_API solgemm_status solgemm_plan_name(const solgemm_args* args, char* name, size_t capacity);

/* Why this thread's last failed call failed. Valid until its next one. */
SOLGEMM_API const char* solgemm_last_error(void);

/* "major.minor.patch" */
SOLGEMM_API const char* solgemm_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SOLGEMM_SOLGEMM_H_ */
