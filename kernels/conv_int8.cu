// An int8 convolution with a bias, at stride 1 and with no padding. The input is [groups, height, width, 32], with 32
// channels in a group. REORDERED reads the filter and the bias as cudnnReorderFilterAndBias leaves them.
template <bool REORDERED>
__global__ void conv_int8(int outputs, int groups, int height, int width, int taps,
                          const int* input, const int* filter, const float* bias, float* out) {
    int columns = width - taps + 1, pixels = (height - taps + 1) * columns;
    int pixel = blockIdx.x * blockDim.x + threadIdx.x, o = blockIdx.y;
    if (pixel >= pixels) return;
    int sum = 0, positions = groups * taps * taps;
#pragma unroll 1
    for (int position = 0; position < positions; position++) {
        int g = position / (taps * taps), row = pixel / columns + position / taps % taps, column = pixel % columns + position % taps;
        // Each word holds four channels. Reordered, the words run g, H, W, o / 8, o % 2, y, o % 8 / 2.
        for (int y = 0; y < 8; y++) {
            int word = REORDERED ? (((position * (outputs / 8) + o / 8) * 2 + o % 2) * 8 + y) * 4 + o % 8 / 2
                                 : (o * positions + position) * 8 + y;
            sum = __dp4a(input[((g * height + row) * width + column) * 8 + y], filter[word], sum);
        }
    }
    int slot = REORDERED ? o / 32 * 32 + o % 8 / 4 * 16 + o % 32 / 8 * 4 + o % 4 : o;
    out[o * pixels + pixel] = sum + bias[slot];
}

template __global__ void conv_int8<false>(int, int, int, int, int, const int*, const int*, const float*, float*);
template __global__ void conv_int8<true>(int, int, int, int, int, const int*, const int*, const float*, float*);
