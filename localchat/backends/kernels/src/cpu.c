// Whether the CPU and the system allow the instructions that this build was compiled for.
#include <cpuid.h>

#include "kernels.h"

#define HAS(found, wanted) (((found) & (wanted)) == (wanted))

enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };  // the registers that the system saves

__attribute__((target("arch=x86-64,no-sse3"))) bool lc_supported(void) {
  unsigned a, b, c, d, saved;
  __cpuid(0, a, b, c, d);
  if (a < 7) return false;
  __cpuid(1, a, b, c, d);
  if (!HAS(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return false;
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  __cpuid_count(7, 0, a, b, c, d);
  if (!HAS(saved, YMM_STATE) || !HAS(b, bit_AVX2 | bit_BMI | bit_BMI2)) return false;
#if defined(__AVX512F__)
  unsigned wanted = bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  if (!HAS(saved, ZMM_STATE) || !HAS(b, wanted)) return false;
#endif
#if defined(__AVX512VNNI__)
  return HAS(c, bit_AVX512VNNI);
#elif defined(__AVXVNNI__)
  if (a < 1) return false;
  __cpuid_count(7, 1, a, b, c, d);
  return HAS(a, bit_AVXVNNI);
#else
  return true;
#endif
}
