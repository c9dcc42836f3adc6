// As much of CUDA as the kernels use, for g++. A block's threads take turns, each running until it
// ends or waits in __syncthreads, so a missing barrier gives a wrong result.

#include <string.h>
#include <ucontext.h>

// math.h would take longer to compile than a kernel.
extern "C" double fabs(double), sqrt(double), rint(double);

#define __global__
#define __device__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads)
#define __shared__ static

struct Dimension { unsigned x; };
static Dimension threadIdx, blockIdx, blockDim, gridDim;

template <class To, class From> To as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline int __float_as_int(float value) { return as<int>(value); }
inline float __int_as_float(int bits) { return as<float>(bits); }
inline long long __double_as_longlong(double value) { return as<long long>(value); }
inline double __longlong_as_double(long long bits) { return as<double>(bits); }

// There is none for floats or doubles, whose sum would depend on the order.
inline void atomicAdd(unsigned* total, unsigned amount) { *total += amount; }
inline void atomicAdd(unsigned long long* total, unsigned long long amount) { *total += amount; }
inline void atomicMax(long long* most, long long value) { if (value > *most) *most = value; }

const unsigned HOST_THREADS = 4;
static ucontext_t host_scheduler, host_threads[HOST_THREADS];
static char host_stacks[HOST_THREADS][1 << 20];
static bool host_waiting;

inline void __syncthreads() {
  host_waiting = true;
  swapcontext(&host_threads[threadIdx.x], &host_scheduler);
}

static void** host_arguments;
static void host_call();

extern "C" void host_launch(unsigned blocks, void** arguments) {
  host_arguments = arguments, gridDim.x = blocks, blockDim.x = HOST_THREADS;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    bool running[HOST_THREADS], any = true;
    for (unsigned at = 0; at < HOST_THREADS; at++) {
      getcontext(&host_threads[at]);
      host_threads[at].uc_stack = {host_stacks[at], 0, sizeof host_stacks[at]};
      host_threads[at].uc_link = &host_scheduler;
      makecontext(&host_threads[at], host_call, 0);
      running[at] = true;
    }
    while (any) {
      any = false;
      for (threadIdx.x = 0; threadIdx.x < HOST_THREADS; threadIdx.x++) {
        if (!running[threadIdx.x]) continue;
        host_waiting = false;
        swapcontext(&host_scheduler, &host_threads[threadIdx.x]);
        any |= running[threadIdx.x] = host_waiting;
      }
    }
  }
}
