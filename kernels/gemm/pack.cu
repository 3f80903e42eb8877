// The kernels that pack operands, for any GPU. A name ends with the bytes of an element.
#include "pack.cuh"

#define BOTH_WAYS(bytes, T) PACK(pad_##bytes, pad, T, ) PACK(transpose_##bytes, transpose, T, )
BOTH_WAYS(1, unsigned char)
BOTH_WAYS(2, unsigned short)
BOTH_WAYS(4, unsigned)
