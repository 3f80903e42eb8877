// The same as `pad_2`, but it lets the next kernel start at once. That kernel waits for it before it reads the copy.
// nvcc: -arch=sm_90
#include "pack.cuh"

PACK(overlapped_pad_2, pad, unsigned short, asm volatile("griddepcontrol.launch_dependents;"))
