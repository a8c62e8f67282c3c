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

/* All but the first are gated: C = activation(gate) * up, each a linear result still in fp32. */
typedef enum solgemm_epilogue {
  SOLGEMM_LINEAR = 0,    /* C = A * B^T + bias */
  SOLGEMM_SWIGLU = 1,    /* silu */
  SOLGEMM_GEGLU = 2,     /* gelu */
  SOLGEMM_GEGLU_TANH = 3 /* gelu's tanh approximation */
} solgemm_epilogue;

typedef enum solgemm_output {
  SOLGEMM_OUTPUT_AS_INPUT = 0,
  SOLGEMM_OUTPUT_F32 = 1 /* C holds floats: the results before they would be rounded */
} solgemm_output;

typedef enum solgemm_flag {
  /* No work that may still be running on the stream writes the weights. The kernel may then start
   * to read them before that work ends; A, the bias and C are still touched only after it. */
  SOLGEMM_CONSTANT_WEIGHTS = 1
} solgemm_flag;

/* Losslessly packed bf16 weights, as solgemm_pack describes them. The bytes may be copied, also
 * between host and GPU, but never stored: their format may change in any release. The struct
 * is filled in, and grows, as solgemm_args does. */
typedef struct solgemm_packed {
  size_t struct_size; /* sizeof(solgemm_packed) */
  void* data;         /* aligned to 16 bytes */
  size_t bytes;
  int64_t rows, columns;
  int64_t exceptions; /* weights that need more than 12 bits */
  int32_t backend;    /* a solgemm_backend: where data points */
  size_t used_bytes;  /* the least that `bytes` may be */
} solgemm_packed;

/* One call. Zero it, set struct_size, then set what you need: zero is every field's default, and
 * later releases only append fields. Matrices are row-major, and strides count elements. */
typedef struct solgemm_args {
  size_t struct_size; /* sizeof(solgemm_args) */
  int32_t backend;    /* a solgemm_backend: where the pointers point */
  int32_t dtype;      /* a solgemm_dtype, of every input */
  int64_t m, n, k;
  const void* a; /* [m, k] */
  int64_t lda;
  const void* b; /* [n, k]; if gated, the gate weight */
  int64_t ldb;
  void* c; /* [m, n] */
  int64_t ldc;
  void* stream;     /* a cudaStream_t of the current device; the CPU back end ignores it */
  const void* bias; /* null, or [n]; if gated [2n], the gate half first */
  const void* b_up; /* the up weight [n, k]; null if b is [2n, k], the gate half first */
  int64_t ldb_up;
  int32_t epilogue; /* a solgemm_epilogue */
  uint32_t flags;   /* solgemm_flag values, or 0 */
  const char* plan; /* null, or a plan to force. Plan names may change in any release. */
  int32_t output;   /* a solgemm_output */
  int32_t reserved; /* zero */
  /* For training: null, or where a gated call also writes gate and up, rounded to dtype. */
  void* preactivations;    /* [m, n] for the gate */
  void* up_preactivations; /* [m, n]; null if preactivations is [m, 2n], the gate half first */
  int64_t ld_preactivations;
  const solgemm_packed* b_packed;    /* in place of b, which is then null */
  const solgemm_packed* b_up_packed; /* in place of b_up; both weights are packed, or neither */
  /* The most SMs that a tuned kernel may take, on a card that other kernels share. It never changes
   * the result. If 0, SOLGEMM_SM_LIMIT in the environment decides. */
  int64_t sm_limit;
} solgemm_args;

/* The dense side of packing and unpacking. It is filled in, and grows, as solgemm_args does. */
typedef struct solgemm_dense {
  size_t struct_size; /* sizeof(solgemm_dense) */
  int32_t backend;    /* a solgemm_backend */
  int32_t dtype;      /* SOLGEMM_BF16 */
  int64_t rows, columns;
  void* data; /* only solgemm_unpack writes it */
  int64_t stride;
  void* stream;
} solgemm_dense;

/* On CUDA, queues one kernel on the stream: no workspace, allocation or synchronisation. On the
 * CPU, returns when C is written. A refused call writes nothing. Safe from any thread. */
SOLGEMM_API solgemm_status solgemm_gemm(const solgemm_args* args);

/* Writes the name of the plan that solgemm_gemm would run, cut to `capacity` bytes with its NUL.
 * Only the name's first word is stable: cpu, portable, hopper or blackwell. */
SOLGEMM_API solgemm_status solgemm_plan_name(const solgemm_args* args, char* name, size_t capacity);

/* The bytes that these weights take when packed. On CUDA, waits for the stream. */
SOLGEMM_API solgemm_status solgemm_packed_size(const solgemm_dense* weights, size_t* bytes);

/* Packs into packed->data, which has room for packed->bytes on the weights' back end, and fills in
 * the fields after those. If the room is too little, nothing is written. On CUDA, waits for the
 * stream. */
SOLGEMM_API solgemm_status solgemm_pack(const solgemm_dense* weights, solgemm_packed* packed);

/* Writes back every bit. On CUDA, queues one kernel on the stream. */
SOLGEMM_API solgemm_status solgemm_unpack(const solgemm_packed* packed,
                                          const solgemm_dense* weights);

/* Why this thread's last failed call failed. Valid until its next one. */
SOLGEMM_API const char* solgemm_last_error(void);

/* "major.minor.patch" */
SOLGEMM_API const char* solgemm_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SOLGEMM_SOLGEMM_H_ */
