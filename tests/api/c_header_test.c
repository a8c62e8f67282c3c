/* The header is plain C99, and the shared library serves a C program. */
#include <solgemm/solgemm.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  enum { kOne = 0x3c00, kTwo = 0x4000, kThree = 0x4200, kEight = 0x4800 };
  const uint16_t a[2] = {kOne, kTwo};
  const uint16_t b[2] = {kTwo, kThree};
  uint16_t c = 0;
  const solgemm_args args = {.struct_size = sizeof args,
                             .backend = SOLGEMM_CPU,
                             .m = 1,
                             .n = 1,
                             .k = 2,
                             .a = a,
                             .lda = 2,
                             .b = b,
                             .ldb = 2,
                             .c = &c,
                             .ldc = 1};
  if (solgemm_gemm(&args) != SOLGEMM_OK || c != kEight) {
    fprintf(stderr, "1 * 2 + 2 * 3 gave 0x%x. %s\n", c, solgemm_last_error());
    return 1;
  }
  return strcmp(solgemm_version(), EXPECTED_VERSION) != 0;
}
