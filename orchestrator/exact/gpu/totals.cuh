// What a row kernel gathers: exact sums, counts of exponents, and maxima. `results` holds them in
// that order. row_kernels.py puts TALLY, EXPONENTS and add_digits before this, from the CPU's code.

__device__ inline void store(float* cell, double value) { *cell = narrow(value); }
__device__ inline void store(bool* cell, bool value) { *cell = value; }
__device__ inline void add(unsigned* total, unsigned amount) { atomicAdd(total, amount); }

// The step from a float that is not negative to the next.
__device__ inline double float_spacing(double size) {
  return widen(__int_as_float((unsigned)__float_as_int(narrow(size)) + 1)) - size;
}

__device__ __noinline__ void deposit(long long* digits, double term) {
  long long word = __double_as_longlong(term);
  if ((word >> 52 & 2047) == 2047) add(digits + TALLY - 1, 1);
  else add_digits(digits, word);
}

// Add a term to a sum, and return exactly what rounding has left out (Knuth's TwoSum).
__device__ inline double two_sum(double& sum, double term) {
  double old = sum;
  sum = old + term;
  double taken = sum - old;
  return (old - (sum - taken)) + (term - taken);
}

// A thread's part of an exact sum. Threads that add to the same digits wait for each other, so it
// keeps 106 bits to itself, and deposits only what does not fit them.
struct Sum {
  double high, low;

  __device__ void take(double term, long long* digits) {
    if (fabs(term) < 0x1p900) term = two_sum(low, two_sum(high, term));
    if (term != 0) deposit(digits, term);
  }
};

// Where a block counts. That is its shared memory, unless many labels would overfill it.
template <int DIGITS, int COUNTS, bool FITS = 8 * DIGITS + 4 * COUNTS <= 40000> struct Tables {
  long long *digits, *counts;

  __device__ Tables(long long* results) : digits(results), counts(results + DIGITS) {}
  __device__ void flush(long long* results) {}
};

template <int DIGITS, int COUNTS> struct Tables<DIGITS, COUNTS, true> {
  long long* digits;
  unsigned* counts;

  __device__ Tables(long long* results) {
    __shared__ long long shared_digits[DIGITS + 1];
    __shared__ unsigned shared_counts[COUNTS + 1];
    digits = shared_digits, counts = shared_counts;
    EACH_IN_BLOCK(at, DIGITS) digits[at] = 0;
    EACH_IN_BLOCK(at, COUNTS) counts[at] = 0;
    __syncthreads();
  }

  __device__ void flush(long long* results) {
    __syncthreads();
    EACH_IN_BLOCK(at, DIGITS) add(results + at, digits[at]);
    EACH_IN_BLOCK(at, COUNTS) add(results + DIGITS + at, counts[at]);
  }
};

// Join the sums of a block's threads in pairs, and deposit the last. All of them must call this.
__device__ __noinline__ void join(Sum sum, long long* digits) {
  __shared__ Sum sums[256];
  for (unsigned half = blockDim.x / 2; half; half /= 2) {
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) {
      sum.take(sums[threadIdx.x + half].high, digits);
      sum.take(sums[threadIdx.x + half].low, digits);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) deposit(digits, sum.high), deposit(digits, sum.low);
}

template <int SUMS, int COUNTED, int MAXIMA> struct Totals {
  long long* results;
  Tables<SUMS * TALLY, COUNTED * EXPONENTS> tables;
  Sum sums[SUMS + 1] = {};
  long long maxima[MAXIMA + 1] = {};

  __device__ Totals(long long* results) : results(results), tables(results) {}

  __device__ void tally(int at, double term) { sums[at].take(term, tables.digits + at * TALLY); }

  __device__ void count(int at, double value) {
    add(tables.counts + at * EXPONENTS + (__float_as_int(narrow(value)) >> 23 & 255), 1);
  }

  // Values that are not negative are ordered as their bits are.
  __device__ void raise(int at, double value) {
    long long bits = __double_as_longlong(value);
    if (bits > maxima[at]) maxima[at] = bits;
  }

  __device__ void finish() {
#pragma unroll
    for (int at = 0; at < SUMS; at++) join(sums[at], tables.digits + at * TALLY);
    tables.flush(results);
    long long* largest = results + SUMS * TALLY + COUNTED * EXPONENTS;
#pragma unroll
    for (int at = 0; at < MAXIMA; at++)  // an outdated reading is only lower
      if (maxima[at] > largest[at]) atomicMax(largest + at, maxima[at]);
  }
};
