/* Products of matrices over GF(256), for the erasure code. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { POLYNOMIAL = 0x1D, RUN = 64 };

/* `sums` [count, length] = `matrix` [count, depth] times `rows` [depth, length], where RUN divides `length`.
 * A run of a row is multiplied by each half of a byte once, so any factor is two look-ups of whole vectors. */
void multiply_rows(uint8_t *restrict sums, const uint8_t *matrix, const uint8_t *rows, int32_t count, int32_t depth, int32_t length) {
    memset(sums, 0, (size_t)count * (size_t)length);
    uint8_t products[2][16][RUN] = {{{0}}};
    for (ptrdiff_t row = 0; row < depth; row++)
        for (ptrdiff_t start = 0; start < length; start += RUN) {
            uint8_t power[RUN];
            memcpy(power, rows + row * length + start, RUN);
#pragma GCC unroll 8
            for (int bit = 0; bit < 8; bit++) {
                uint8_t (*half)[RUN] = products[bit / 4];
                for (int lower = 0, own = 1 << bit % 4; lower < own; lower++)
                    for (int i = 0; i < RUN; i++) half[own + lower][i] = half[lower][i] ^ power[i];
                for (int i = 0; i < RUN; i++) power[i] = (uint8_t)(power[i] + power[i]) ^ (power[i] & 0x80 ? POLYNOMIAL : 0);
            }
            for (ptrdiff_t sum = 0; sum < count; sum++) {
                uint8_t factor = matrix[sum * depth + row];
                for (int i = 0; i < RUN; i++) sums[sum * length + start + i] ^= products[0][factor % 16][i] ^ products[1][factor / 16][i];
            }
        }
}
