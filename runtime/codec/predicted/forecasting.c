/* What rate control measures in a view before it is coded. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define KERNEL __attribute__((target_clones("avx2", "default")))
#else
#define KERNEL
#endif

enum { TILE = 24, MACROBLOCK = 16, ROW_STEP = 4 };
typedef float Tile[TILE][TILE];

static inline __attribute__((always_inline)) void multiply(Tile out, const float *first, const float *second) {
    for (int row = 0; row < TILE; row++) {
        float sums[TILE] = {0};
        for (int inner = 0; inner < TILE; inner++)
#pragma GCC unroll 1
            for (int column = 0; column < TILE; column++) sums[column] += first[row * TILE + inner] * second[inner * TILE + column];
        memcpy(out[row], sums, sizeof sums);
    }
}

/* Count the cosine coefficients of Y, Cr and Cb in tiles of an RGB view, whose rows are `pitch` bytes apart.
 * `rows` and `columns` [tiles, TILE] say where the tiles lie, and `bases` is the transform's matrix and its transpose.
 * A coefficient goes to the count at its `starts` [3, TILE, TILE] plus 3 log2 of its size over a half, rounded. */
KERNEL void count_coefficients(int32_t *counts, const uint8_t *view, int32_t pitch, const int32_t *rows, const int32_t *columns, int32_t tiles, const float *bases,
                               const int32_t *starts) {
    for (int tile = 0; tile < tiles * tiles; tile++) {
        Tile planes[3], turned;
        for (int y = 0; y < TILE; y++)
            for (int x = 0; x < TILE; x++) {
                const uint8_t *pixel = view + (ptrdiff_t)pitch * rows[tile / tiles * TILE + y] + 3 * columns[tile % tiles * TILE + x];
                /* In whole levels, as the coder is given them. */
                int luma = (4899 * pixel[0] + 9617 * pixel[1] + 1868 * pixel[2] + 8192) >> 14;
                planes[0][y][x] = (float)luma;
                planes[1][y][x] = (float)(((pixel[0] - luma) * 11682 + (257 << 13)) >> 14);
                planes[2][y][x] = (float)(((pixel[2] - luma) * 9241 + (257 << 13)) >> 14);
            }
        for (int plane = 0; plane < 3; plane++) {
            multiply(turned, bases, *planes[plane]);
            multiply(planes[plane], *turned, bases + TILE * TILE);
            int32_t places[TILE * TILE];
            memcpy(places, planes[plane], sizeof places);
            for (int at = 0; at < TILE * TILE; at++) {
                /* A float's exponent gives whole octaves. These fractions are 2 to the 1/6, 3/6 and 5/6, less one. */
                int32_t fraction = places[at] & 0x7FFFFF, octaves = (places[at] >> 23 & 0xFF) - 126;
                int32_t place = 3 * octaves + (fraction > 0x0FACD6) + (fraction > 0x3504F3) + (fraction > 0x6411F0);
                places[at] = starts[plane * TILE * TILE + at] + (place > 0 ? place : 0);
            }
            /* The mean is nearly free. */
            for (int at = 1; at < TILE * TILE; at++) counts[places[at]]++;
        }
    }
}

static inline int apart(const uint8_t *first, const uint8_t *second) {
    int sum = 0;
#pragma GCC unroll 1
    for (int x = 0; x < MACROBLOCK; x++) sum += abs(first[x] - second[x]);
    return sum;
}

/* For each of [rows, columns] macroblocks, from every fourth row: `details` gets the mean difference between
 * neighbouring samples, and `changes` that from the rows `before`, which these then replace. */
KERNEL void look_at_view(float *details, float *changes, uint8_t *before, const uint8_t *luma, int32_t rows, int32_t columns) {
    ptrdiff_t width = MACROBLOCK * (ptrdiff_t)columns;
    for (ptrdiff_t block = 0; block < (ptrdiff_t)rows * columns; block++) {
        int detail = 0, change = 0;
        for (ptrdiff_t line = block / columns * MACROBLOCK / ROW_STEP, left = MACROBLOCK / ROW_STEP; left--; line++) {
            const uint8_t *own = luma + (ROW_STEP * line + 1) * width + block % columns * MACROBLOCK;
            uint8_t *held = before + line * width + block % columns * MACROBLOCK;
            detail += apart(own, own + width) + apart(own, own - 1), change += apart(own, held);
            memcpy(held, own, MACROBLOCK);
        }
        details[block] = (float)detail * ROW_STEP / (2 * MACROBLOCK * MACROBLOCK), changes[block] = (float)change * ROW_STEP / (MACROBLOCK * MACROBLOCK);
    }
}
