// What one core can do at most, for kernel_peaks.py. Each loop has enough independent sums to hide their latency.
#include <immintrin.h>
#include <stddef.h>

#if defined(__AVX512F__)
#define R "zmm"
#define BYTES 64
#else
#define R "ymm"
#define BYTES 32
#endif
#define TWELVE(work)                                                                                              \
  __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" work "\n.endr" ::                                         \
                       : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                         "xmm11", "xmm13")

// Each returns the multiply-adds that it made, or the bytes that it read.

size_t integers(size_t rounds) {
  for (size_t i = 0; i < rounds; i++)
#if defined(__AVX512VNNI__)
    TWELVE("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n");
#elif defined(__AVXVNNI__)
    TWELVE("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n");
#else  // the least that it takes without VNNI: a product of bytes, and a sum in 16 bits
    TWELVE("vpmaddubsw %%" R "14, %%" R "15, %%" R "13\nvpaddw %%" R "13, %%" R "\\n, %%" R "\\n");
#endif
  return rounds * 12 * BYTES;
}

size_t floats(size_t rounds) {
  __asm__ volatile("vzeroall");
  for (size_t i = 0; i < rounds; i++) TWELVE("vfmadd231ps %%" R "14, %%" R "15, %%" R "\\n");
  return rounds * 12 * BYTES / sizeof(float);
}

size_t stream(const char *memory, size_t size) {
  for (size_t at = 0; at < size; at += 64) {
    __builtin_prefetch(memory + at + 4096, 0, 2);
    (void)*(const volatile char *)(memory + at);
  }
  return size;
}
