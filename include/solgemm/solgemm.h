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
  int64_t experts;    /* matrices of a stack; 0 for a lone matrix */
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
  int64_t experts;       /* matrices of a stack [experts, rows, columns]; 0 for a lone matrix */
  int64_t expert_stride; /* from one to the next */
} solgemm_dense;

/* Of an expert. The first three are gates: activation(gate) * up. */
typedef enum solgemm_activation {
  SOLGEMM_SILU = 0,
  SOLGEMM_GELU = 1,
  SOLGEMM_GELU_TANH = 2,
  SOLGEMM_RELU2 = 3 /* max(up, 0) squared, with no gate */
} solgemm_activation;

typedef enum solgemm_id_type { SOLGEMM_IDS_I32 = 0, SOLGEMM_IDS_I64 = 1 } solgemm_id_type;

typedef enum solgemm_weight_type {
  SOLGEMM_WEIGHTS_F32 = 0,
  SOLGEMM_WEIGHTS_AS_INPUT = 1
} solgemm_weight_type;

/* One matrix for each expert. On CUDA, rows start on multiples of 16 bytes. */
typedef struct solgemm_expert_matrices {
  const void* data;
  int64_t stride, expert_stride;
  const solgemm_packed* packed; /* in place of data, which is then null */
} solgemm_expert_matrices;

/* A value for each of a token's top_k slots. The strides may be 0. */
typedef struct solgemm_slots {
  const void* data;
  int64_t token_stride, slot_stride;
} solgemm_slots;

/* A mixture-of-experts layer: y[t] is the sum over slots j of weights[t, j] times expert ids[t,
 * j]'s MLP of x[t]. A slot whose id is not in [0, experts) adds nothing. The struct is filled in,
 * and grows, as solgemm_args does. */
typedef struct solgemm_experts_args {
  size_t struct_size; /* sizeof(solgemm_experts_args) */
  int32_t backend;    /* a solgemm_backend */
  int32_t dtype;      /* a solgemm_dtype, of x, y and the experts */
  int64_t tokens;
  int64_t top_k;
  int64_t experts;              /* 1 to 1024 */
  int64_t hidden, intermediate; /* multiples of 8 */
  const void* x;                /* [tokens, hidden], aligned as the experts are */
  int64_t ldx;
  void* y; /* the same */
  int64_t ldy;
  /* [experts, 2 * intermediate, hidden], the gate half first; with no gate, the up half alone */
  solgemm_expert_matrices gate_up;
  solgemm_expert_matrices down; /* [experts, hidden, intermediate] */
  solgemm_slots ids, weights;
  int32_t id_type;     /* a solgemm_id_type */
  int32_t weight_type; /* a solgemm_weight_type */
  int32_t activation;  /* a solgemm_activation */
  int32_t reserved;    /* zero */
  void* scratch;       /* aligned to 16 bytes. What it holds before and after has no meaning. */
  size_t scratch_bytes;
  void* stream;
  const char* plan; /* as in solgemm_args */
  int64_t sm_limit; /* the same */
  /* For training: null, or where a layer with a gate also writes gate and up, rounded to dtype. It
   * is contiguous [tokens * top_k, 2 * intermediate], and aligned as x is. The slots that have an
   * expert fill its first rows, sorted by expert and then by their own order. */
  void* preactivations;
} solgemm_experts_args;

/* On CUDA, queues one kernel on the stream: no workspace, allocation or synchronisation. On the
 * CPU, returns when C is written. A refused call writes nothing. Safe from any thread. */
SOLGEMM_API solgemm_status solgemm_gemm(const solgemm_args* args);

/* Writes the name of the plan that solgemm_gemm would run, cut to `capacity` bytes with its NUL.
 * Only the name's first word is stable: cpu, portable, hopper or blackwell. */
SOLGEMM_API solgemm_status solgemm_plan_name(const solgemm_args* args, char* name, size_t capacity);

/* On CUDA, queues a few kernels on the stream: no allocation or synchronisation. Otherwise as
 * solgemm_gemm. */
SOLGEMM_API solgemm_status solgemm_experts(const solgemm_experts_args* args);

/* The scratch that such a call needs. Only the five sizes are read. */
SOLGEMM_API solgemm_status solgemm_experts_scratch_size(const solgemm_experts_args* args,
                                                        size_t* bytes);

/* The bytes that these weights take when packed. On CUDA, waits for the stream. */
SOLGEMM_API solgemm_status solgemm_packed_size(const solgemm_dense* weights, size_t* bytes);

/* Packs into packed->data, which has room for packed->bytes on the weights' back end, and fills in
 * the fields after those. If the room is too little, nothing is written. On CUDA, waits for the
 * stream. */
SOLGEMM_API solgemm_status solgemm_pack(const solgemm_dense* weights, solgemm_packed* packed);

/* Writes back every bit. On CUDA, queues one kernel on the stream. */
SOLGEMM_API solgemm_status solgemm_unpack(const solgemm_packed* packed,
                                          const solgemm_dense* weights);

/* Replace or read one expert of a packed stack, and touch no other. `weights` is a lone matrix. If
 * the expert's share of the buffer is too little for its exceptions, nothing is written. */
SOLGEMM_API solgemm_status solgemm_pack_expert(const solgemm_dense* weights,
                                               const solgemm_packed* packed, int64_t expert);
SOLGEMM_API solgemm_status solgemm_unpack_expert(const solgemm_packed* packed, int64_t expert,
                                                 const solgemm_dense* weights);

/* Why this thread's last failed call failed. Valid until its next one. */
SOLGEMM_API const char* solgemm_last_error(void);

/* "major.minor.patch" */
SOLGEMM_API const char* solgemm_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SOLGEMM_SOLGEMM_H_ */
