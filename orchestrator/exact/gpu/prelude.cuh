// What every kernel starts with. A kernel must give the same result with any number of threads.

#define KERNEL extern "C" __global__ void __launch_bounds__(256) run

// Share a loop between all threads, or between those of a block.
#define EACH(at, count)                                                           \
  for (long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x; at < (count); \
       at += gridDim.x * (long long)blockDim.x)
#define EACH_IN_BLOCK(at, count) for (int at = threadIdx.x; at < (count); at += blockDim.x)

// CuPy compiles with -ftz=true, so any operation on a float takes a subnormal for 0, even a cast.
// Kernels therefore only load and store floats, and compute in between with these two.
// narrow(widen(a) + widen(b)) is the float sum, since a double has over twice a float's digits.

__device__ inline double widen(float value) {
  int bits = __float_as_int(value);
  if (bits & 0x7f800000) return (double)value;
  double size = (double)(bits & 0x007fffff) * 0x1p-149;
  return bits < 0 ? -size : size;
}

__device__ inline float narrow(double value) {
  if (!(fabs(value) < 0x1p-126)) return (float)value;
  int sign = (int)(__double_as_longlong(value) >> 63) & ~0x7fffffff;
  return __int_as_float(sign | (int)rint(fabs(value) * 0x1p149));
}

// Only integers are added atomically, since their sum does not depend on the order.
__device__ inline void add(long long* total, long long amount) {
  if (amount) atomicAdd((unsigned long long*)total, (unsigned long long)amount);
}
