/* Between RGB views and the planes that H.264 codes, in one pass each way.
 *
 * A cell is 2x2 coded pixels, and spans `side` pixels of a view: 2, 3 or 4. Rows are held as one array for each place
 * in a cell, in 16-bit fixed point, so that every filter is a sum of whole arrays, which the compiler vectorises. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
/* x86's baseline has narrow vectors and no byte shuffles. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define KERNEL __attribute__((target_clones("avx2", "default")))
#else
#define KERNEL
#endif
#define FIXED(value, bits) ((int16_t)((value) * (1 << (bits)) + ((value) < 0 ? -0.5 : 0.5)))

enum { ZERO_LEVEL = 128, FRACTION_BITS = 5, PAD = 16, MOST_SIDE = 4, MOST_TAPS = 6, FULL_STRENGTH_BITS = 7 };

INLINE int within(int value, int least, int most) { return value < least ? least : value > most ? most : value; }
INLINE int16_t within_16(int16_t value, int16_t least, int16_t most) {
    value = value < least ? least : value;
    return value > most ? most : value;
}
INLINE int16_t high_product(int16_t first, int16_t second) { return (int16_t)((first * second) >> 16); }
INLINE uint8_t level(int16_t value) { return (uint8_t)within_16((int16_t)(value + (1 << FRACTION_BITS) / 2) >> FRACTION_BITS, 0, 255); }
INLINE int floor_quotient(int value, int divisor) { return (value + PAD * divisor) / divisor - PAD; }

/* Enlarging */

typedef struct { int first; int16_t weights[3]; } Cubic;

/* OpenCV's cubic, which the restorer was trained to correct, for pixel `index` of `side` made from every two. */
INLINE Cubic cubic_for(int index, int side) {
    int before = floor_quotient(4 * index + 2 - side, 2 * side);
    double t = (index + 0.5) * 2 / side - 0.5 - before, u = 1 - t;
    return (Cubic){before - 1, {FIXED(-0.75 * t * u * u, 15), FIXED((1.25 * u - 2.25) * u * u + 1, 15), FIXED(-0.75 * u * t * t, 15)}};
}

/* The weights sum to one, so the second's is implied, and flat areas come out exactly. */
INLINE int16_t interpolated(Cubic cubic, int16_t a, int16_t b, int16_t c, int16_t d) {
    return b + 1 + high_product(2 * (a - b), cubic.weights[0]) + high_product(2 * (c - b), cubic.weights[1]) + high_product(2 * (d - b), cubic.weights[2]);
}

/* `rgb` is [3 colours][even and odd pixels][stride], each with its edges repeated. */
INLINE void coded_row(int16_t *restrict rgb, int16_t *restrict tints, const uint8_t *luma, const uint8_t *chroma, int y, int rows, int columns, ptrdiff_t stride) {
    Cubic down = cubic_for(y, 4), across[2] = {cubic_for(0, 4), cubic_for(1, 4)};
    const uint8_t *near[4];
    for (int tap = 0; tap < 4; tap++) near[tap] = chroma + 2 * (ptrdiff_t)columns * within(down.first + tap, 0, rows - 1);
    int16_t *blue = tints + PAD, *red = blue + stride;
#define TINT(tap, at) (int16_t)((near[tap][at] - ZERO_LEVEL) * (1 << FRACTION_BITS))
#pragma GCC ivdep
    for (ptrdiff_t x = 0; x < columns; x++) {
        blue[x] = interpolated(down, TINT(0, 2 * x), TINT(1, 2 * x), TINT(2, 2 * x), TINT(3, 2 * x));
        red[x] = interpolated(down, TINT(0, 2 * x + 1), TINT(1, 2 * x + 1), TINT(2, 2 * x + 1), TINT(3, 2 * x + 1));
    }
    for (int step = 1; step <= 2; step++) {
        blue[-step] = blue[0], blue[columns - 1 + step] = blue[columns - 1];
        red[-step] = red[0], red[columns - 1 + step] = red[columns - 1];
    }
    luma += 2 * (ptrdiff_t)columns * y, rgb += PAD;
#pragma GCC ivdep
    for (ptrdiff_t x = 0; x < columns; x++)
#pragma GCC unroll 2
        for (int odd = 0; odd < 2; odd++) {
            ptrdiff_t at = x + across[odd].first;
            int16_t cb = 4 * interpolated(across[odd], blue[at], blue[at + 1], blue[at + 2], blue[at + 3]);
            int16_t cr = 4 * interpolated(across[odd], red[at], red[at + 1], red[at + 2], red[at + 3]);
            int16_t grey = luma[2 * x + odd] << FRACTION_BITS, white = 255 << FRACTION_BITS;
            rgb[odd * stride + x] = within_16(grey + high_product(cr, FIXED(1.402, 14)), 0, white);
            rgb[(2 + odd) * stride + x] = within_16(grey - high_product(cr, FIXED(0.714136, 14)) - high_product(cb, FIXED(0.344136, 14)), 0, white);
            rgb[(4 + odd) * stride + x] = within_16(grey + high_product(cb, FIXED(1.772, 14)), 0, white);
        }
    for (int colour = 0; colour < 3; colour++) {
        int16_t *even = rgb + 2 * colour * stride, *odd = even + stride;
        even[-1] = odd[-1] = even[0], even[columns] = odd[columns] = odd[columns - 1];
    }
}

/* It writes one byte past the row's end. */
INLINE void widened(uint8_t *restrict pixels, uint32_t *restrict packed, const int16_t *restrict rgb, int columns, ptrdiff_t stride, const int side) {
#pragma GCC unroll 4
    for (int place = 0; place < side; place++) {
        Cubic cubic = cubic_for(place, side);
#define TAP(colour, tap) rgb[(2 * colour + ((cubic.first + tap) & 1)) * stride + PAD + floor_quotient(cubic.first + tap, 2) + x]
#define LEVEL(colour) level(side == 2 ? TAP(colour, 1) : interpolated(cubic, TAP(colour, 0), TAP(colour, 1), TAP(colour, 2), TAP(colour, 3)))
        uint16_t *halves = (uint16_t *)(packed + place * stride);
        for (ptrdiff_t x = 0; x < columns; x++) halves[2 * x] = LEVEL(0) | LEVEL(1) << 8, halves[2 * x + 1] = LEVEL(2);
    }
#pragma GCC unroll 2
    for (ptrdiff_t x = 0; x < columns; x++)
#pragma GCC unroll 4
        for (int place = 0; place < side; place++) memcpy(pixels + 3 * (side * x + place), packed + place * stride + x, 4);
}

/* Cubic enlargement of `luma` [2 rows, 2 columns] and `chroma` [rows, columns, 2], cut to `view` [height, width, 3].
 * Any `correction` [side rows, side columns, 3] is added, at any `strengths` [rows, columns], or else in full.
 * `scratch` holds 64 (columns + 32) values. */
KERNEL void enlarge_view(uint8_t *view, int32_t height, int32_t width, const uint8_t *luma, const uint8_t *chroma, int32_t rows, int32_t columns,
                         int32_t side, const uint8_t *correction, const uint8_t *strengths, int16_t *scratch) {
    ptrdiff_t stride = columns + 2 * PAD, bytes = 3 * (ptrdiff_t)width;
    int16_t *coded = scratch, *restrict mixed = coded + 24 * stride, *tints = mixed + 6 * stride;
    uint32_t *packed = (uint32_t *)(tints + 2 * stride);
    uint8_t *restrict pixels = (uint8_t *)(packed + MOST_SIDE * stride), *restrict gains = pixels + 3 * MOST_SIDE * stride;
    uint8_t is_corrected = correction != NULL;
    for (int y = 0, made = 0; y < height; y++) {
        Cubic down = cubic_for(y, side);
        for (; made <= down.first + 3 && made < 2 * rows; made++) coded_row(coded + made % 4 * 6 * stride, tints, luma, chroma, made, rows, columns, stride);
        const int16_t *near[4];
        for (int tap = 0; tap < 4; tap++) near[tap] = coded + within(down.first + tap, 0, 2 * rows - 1) % 4 * 6 * stride;
        if (side > 2)
#pragma GCC ivdep
            for (ptrdiff_t x = 0; x < 6 * stride; x++) mixed[x] = interpolated(down, near[0][x], near[1][x], near[2][x], near[3][x]);
        if (side == 2) widened(pixels, packed, near[1], columns, stride, 2);
        else if (side == 3) widened(pixels, packed, mixed, columns, stride, 3);
        else widened(pixels, packed, mixed, columns, stride, 4);

        if (correction && !strengths && y == 0) memset(gains, 1 << FULL_STRENGTH_BITS, (size_t)bytes);
        if (correction && strengths && y % side == 0) {
            const uint8_t *own = strengths + (ptrdiff_t)(y / side) * columns;
            is_corrected = 0;
            for (ptrdiff_t x = 0; x < columns; x++) is_corrected |= own[x];
            for (ptrdiff_t x = 0; is_corrected && x < columns; x++) memset(gains + 3 * side * x, own[x], 16);
        }
        uint8_t *restrict out = view + y * bytes;
        if (!is_corrected) {
            memcpy(out, pixels, (size_t)bytes);
            continue;
        }
        const uint8_t *restrict added = correction + 3 * (ptrdiff_t)side * columns * y;
        for (ptrdiff_t x = 0; x < bytes; x++) {
            int16_t change = (int16_t)((added[x] - ZERO_LEVEL) * gains[x] + (1 << FULL_STRENGTH_BITS) / 2) >> FULL_STRENGTH_BITS;
            out[x] = (uint8_t)within_16(pixels[x] + change, 0, 255);
        }
    }
}

/* Shrinking */

#define TAPS(a, b, c, d, e, f) {FIXED(a, 15), FIXED(b, 15), FIXED(c, 15), FIXED(d, 15), FIXED(e, 15), FIXED(f, 15)}
/* The shrinker's, by side: for a cell's first luma sample, for its second, and for its chroma. */
static const int16_t SHRINKING[3][3][MOST_TAPS] = {
    {TAPS(0.99997, 0, 0, 0, 0, 0), TAPS(0, 0.99997, 0, 0, 0, 0), TAPS(0.5, 0.5, 0, 0, 0, 0)},
    {TAPS(-0.092, 0.818, 0.392, -0.194, 0.076, 0), TAPS(0.076, -0.194, 0.392, 0.818, -0.092, 0), TAPS(0.053, 0.271, 0.352, 0.271, 0.053, 0)},
    {TAPS(-0.097, 0.643, 0.449, 0.121, -0.2, 0.084), TAPS(0.084, -0.2, 0.121, 0.449, 0.643, -0.097), TAPS(0.059, 0.184, 0.257, 0.257, 0.184, 0.059)},
};

INLINE uint16_t share(uint8_t value, double weight) { return (uint16_t)(((uint32_t)(uint16_t)(value << 8) * (uint16_t)FIXED(weight, 15)) >> 16); }

/* Y, Cb and Cr about zero, with two more bits of fraction: each filter drops one. */
INLINE void source_row(int16_t *restrict luma, int16_t *restrict blue, int16_t *restrict red, const uint8_t *restrict pixels, int width, int length) {
    for (ptrdiff_t x = 0; x < width; x++) {
        uint8_t r = pixels[3 * x], g = pixels[3 * x + 1], b = pixels[3 * x + 2];
        luma[x] = share(r, 0.299) + share(g, 0.587) + share(b, 0.114) + 1 - (ZERO_LEVEL << 7);
        blue[x] = (b << 6) - share(r, 0.168736) - share(g, 0.331264) - 1;
        red[x] = (r << 6) - share(g, 0.418688) - share(b, 0.081312) - 1;
    }
    luma[-1] = luma[0], blue[-1] = blue[0], red[-1] = red[0];
    for (ptrdiff_t x = width; x < length; x++) luma[x] = luma[width - 1], blue[x] = blue[width - 1], red[x] = red[width - 1];
}

/* Each product is rounded down, which half the count of taps makes good. */
INLINE int16_t filtered(const int16_t *const *sources, ptrdiff_t at, const int16_t *taps, const int count) {
    int16_t sum = count / 2;
#pragma GCC unroll 6
    for (int tap = 0; tap < count; tap++) sum += high_product(sources[tap][at], taps[tap]);
    return sum;
}

INLINE void shrunk(uint8_t *luma, uint8_t *chroma, int rows, int columns, const uint8_t *view, int height, int width, ptrdiff_t pitch, int16_t *scratch, const int side) {
    const int margin = side > 2, count = side + 2 * margin;
    const int16_t (*taps)[MOST_TAPS] = SHRINKING[side - 2];
    ptrdiff_t stride = columns + 2 * PAD, line = MOST_SIDE * stride;
    int16_t *source = scratch + PAD, *restrict mixed = scratch + 3 * MOST_TAPS * line, *restrict places = mixed + line;
    for (int row = 0, made = 0; row < rows; row++) {
        for (; made < side * row - margin + count && made < height; made++) {
            int16_t *own = source + made % MOST_TAPS * 3 * line;
            source_row(own, own + line, own + 2 * line, view + made * pitch, width, side * (columns + 1));
        }
        /* The upper luma, the lower, Cb and Cr. */
        for (int part = 0; part < 4; part++) {
            const int16_t *above[MOST_TAPS], *beside[MOST_TAPS], *down = taps[part < 2 ? part : 2];
            int16_t *own = places + (part == 3) * line;
            for (int tap = 0; tap < count; tap++) {
                above[tap] = source + (within(side * row - margin + tap, 0, height - 1) % MOST_TAPS * 3 + (part < 2 ? 0 : part - 1)) * line - margin;
                beside[tap] = own + tap % side * stride + tap / side;
            }
#pragma GCC ivdep
            for (ptrdiff_t x = 0; x < side * (columns + 1); x++) mixed[x] = filtered(above, x, down, count);
#pragma GCC ivdep
            for (ptrdiff_t x = 0; x <= columns; x++)
#pragma GCC unroll 4
                for (int place = 0; place < side; place++) own[place * stride + x] = mixed[side * x + place];
            if (part == 2) continue;
            uint8_t *out = part < 2 ? luma + (2 * row + part) * 2 * (ptrdiff_t)columns : chroma + row * 2 * (ptrdiff_t)columns;
            const int16_t *first_taps = taps[part < 2 ? 0 : 2], *second_taps = taps[part < 2 ? 1 : 2];
            ptrdiff_t first_at = part < 2 ? 0 : -line;
#pragma GCC ivdep
            for (ptrdiff_t x = 0; x < columns; x++) {
                out[2 * x] = level(filtered(beside, first_at + x, first_taps, count) + (ZERO_LEVEL << FRACTION_BITS));
                out[2 * x + 1] = level(filtered(beside, x, second_taps, count) + (ZERO_LEVEL << FRACTION_BITS));
            }
        }
    }
}

/* The other way, from a `view` whose rows are `pitch` bytes apart. Its edges are repeated to fill the planes.
 * `scratch` holds 96 (columns + 32) values. */
KERNEL void shrink_view(uint8_t *luma, uint8_t *chroma, int32_t rows, int32_t columns, int32_t side, const uint8_t *view, int32_t height, int32_t width,
                        int32_t pitch, int16_t *scratch) {
    if (side == 2) shrunk(luma, chroma, rows, columns, view, height, width, pitch, scratch, 2);
    else if (side == 3) shrunk(luma, chroma, rows, columns, view, height, width, pitch, scratch, 3);
    else shrunk(luma, chroma, rows, columns, view, height, width, pitch, scratch, 4);
}
