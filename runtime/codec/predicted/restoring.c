/* What restoring a part of a view needs: where it has changed, rectangles that cover that, and the network's input. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define KERNEL __attribute__((target_clones("avx2", "default")))
#else
#define KERNEL
#endif

enum { BLOCK_CELLS = 4, MACROBLOCK_CELLS = 8, CHANNELS = 10, ZERO_LEVEL = 128, REACH = 2, RUN = 256 };
/* These bring all of a cell's channels to about the size of its luma. */
enum { CHROMA_GAIN = 4, MIDDLE_QP = 34, KEY_LEVELS = 8, BRIGHTNESS_SHIFT = 3 };

typedef struct { int32_t top, bottom, left, right; } Area;

static inline int least(int first, int second) { return first < second ? first : second; }
static inline int most(int first, int second) { return first > second ? first : second; }
static inline uint8_t byte(int16_t value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }
static inline uint8_t apart(uint8_t first, uint8_t second) { return first > second ? first - second : second - first; }

/* `changes` [rows, columns] of blocks gets the most by which any of a block's samples differs between two views. */
KERNEL void block_changes(uint8_t *restrict changes, int32_t rows, int32_t columns, const uint8_t *luma, const uint8_t *chroma, const uint8_t *other_luma,
                          const uint8_t *other_chroma) {
    ptrdiff_t width = 2 * BLOCK_CELLS * (ptrdiff_t)columns;
    for (ptrdiff_t row = 0; row < rows; row++)
        for (ptrdiff_t start = 0; start < width; start += RUN) {
            uint8_t largest[RUN] = {0};
            int count = least(RUN, (int)(width - start));
            for (int line = 0; line < 3 * BLOCK_CELLS; line++) {
                int is_luma = line >= BLOCK_CELLS;
                ptrdiff_t at = start + width * (is_luma ? 2 * BLOCK_CELLS * row + line - BLOCK_CELLS : BLOCK_CELLS * row + line);
                const uint8_t *first = (is_luma ? luma : chroma) + at, *second = (is_luma ? other_luma : other_chroma) + at;
                for (int x = 0; x < count; x++) largest[x] = (uint8_t)most(largest[x], apart(first[x], second[x]));
            }
            for (int block = 0; block < count / (2 * BLOCK_CELLS); block++) {
                uint8_t found = 0;
                for (int x = 0; x < 2 * BLOCK_CELLS; x++) found = (uint8_t)most(found, largest[2 * BLOCK_CELLS * block + x]);
                changes[row * columns + start / (2 * BLOCK_CELLS) + block] = found;
            }
        }
}

/* Covering a mask */

typedef struct { const uint8_t *mask; int columns, margin, overhead; } Cover;
static const Area NOTHING = {INT32_MAX, 0, INT32_MAX, 0};

static Area joined(Area first, Area second) {
    return (Area){least(first.top, second.top), most(first.bottom, second.bottom), least(first.left, second.left), most(first.right, second.right)};
}

static int64_t cost(const Cover *cover, Area area) {
    return area.bottom ? (int64_t)(area.bottom - area.top + cover->margin) * (area.right - area.left + cover->margin) + cover->overhead : 0;
}

/* Take the cut that leaves the least to pay, and keep it if that, once cut further, is less than the whole. */
static int64_t split(const Cover *cover, Area area, Area *found, int *count, Area *lines) {
    Area *by_row = lines, *by_column = lines + (area.bottom - area.top), *after = by_column + (area.right - area.left), whole = NOTHING, best[2];
    for (Area *line = lines; line < after; line++) *line = NOTHING;
    for (int y = area.top; y < area.bottom; y++)
        for (int x = area.left; x < area.right; x++)
            if (cover->mask[(ptrdiff_t)y * cover->columns + x]) {
                Area block = {y, y + 1, x, x + 1};
                by_row[y - area.top] = joined(by_row[y - area.top], block), by_column[x - area.left] = joined(by_column[x - area.left], block);
            }
    int64_t best_cost = INT64_MAX;
    for (int across = 0; across < 2; across++) {
        Area *own = across ? by_column : by_row, before = NOTHING;
        int length = across ? area.right - area.left : area.bottom - area.top;
        whole = NOTHING;
        for (int at = length - 1; at >= 0; at--) after[at] = whole = joined(whole, own[at]);
        for (int at = 1; at < length; at++) {
            before = joined(before, own[at - 1]);
            int64_t both = cost(cover, before) + cost(cover, after[at]);
            if (before.bottom && after[at].bottom && both < best_cost) best_cost = both, best[0] = before, best[1] = after[at];
        }
    }
    int first = *count;
    /* A cut must win back some of what it adds, or a full area would be cut to crumbs to find that out. */
    if (best_cost < cost(cover, whole) + cover->overhead) {
        int64_t parts = split(cover, best[0], found, count, lines);
        parts += split(cover, best[1], found, count, lines);
        if (parts < cost(cover, whole)) return parts;
    }
    *count = first;
    if (whole.bottom) found[(*count)++] = whole;
    return cost(cover, whole);
}

/* Put rectangles that cover `mask` into `found`, which has room for one a block, and return their count. Each costs its
 * area, with `margin` added to its sides, and `overhead`. `scratch` holds 2 (rows + columns) areas. */
int32_t cover_mask(Area *found, const uint8_t *mask, int32_t rows, int32_t columns, int32_t margin, int32_t overhead, Area *scratch) {
    int count = 0;
    split(&(Cover){mask, columns, margin, overhead}, (Area){0, rows, 0, columns}, found, &count, scratch);
    return count;
}

/* The network's input */

static inline int mirrored(int at, int length) { return at < 0 ? -at : at < length ? at : 2 * length - 2 - at; }

/* The means of 5x5 samples, for `count` bytes of one row from `start`. A sample's neighbours are `step` bytes apart. */
static inline __attribute__((always_inline)) void means(uint8_t *restrict out, const uint8_t *plane, int height, int width, int y, int start, int count, const int step) {
    uint16_t padded[RUN + 4 * REACH], *sums = padded + step * REACH;
    const uint8_t *near[2 * REACH + 1];
    for (int tap = 0; tap <= 2 * REACH; tap++) near[tap] = plane + (ptrdiff_t)width * mirrored(y + tap - REACH, height) + start;
    int first = most(-step * REACH, -start), last = least(count + step * REACH, width - start);
    for (ptrdiff_t x = first; x < last; x++) sums[x] = near[0][x] + near[1][x] + near[2][x] + near[3][x] + near[4][x];
    for (int x = -step * REACH; x < first; x++) sums[x] = sums[-2 * start - x + 2 * (x & (step - 1))];
    for (int x = last; x < count + step * REACH; x++) sums[x] = sums[2 * (last - step) - x + 2 * (x & (step - 1))];
    for (ptrdiff_t x = 0; x < count; x++) out[x] = (uint8_t)((uint16_t)(sums[x - 2 * step] + sums[x - step] + sums[x] + sums[x + step] + sums[x + 2 * step] + 12) / 25);
}

/* The cells of `area`, of a view of [rows, columns] cells. Samples lose their local mean, which would leak through
 * weights that INT8 has rounded. `keys` has a value for each cell, and `qps` for each macroblock. */
KERNEL void gather_cells(uint8_t *restrict cells, const Area *area, const uint8_t *luma, const uint8_t *chroma, int32_t rows, int32_t columns, const uint8_t *keys,
                         const uint8_t *qps, int32_t mean_qp) {
    int width = 2 * columns;
    for (int row = area->top; row < area->bottom; row++)
        for (int left = area->left; left < area->right; left += RUN / 2) {
            int count = 2 * least(RUN / 2, area->right - left);
            uint8_t mean[3][RUN], detail[3][RUN];
            for (int part = 0; part < 2; part++) {
                const uint8_t *own = luma + (ptrdiff_t)width * (2 * row + part) + 2 * left;
                means(mean[part], luma, 2 * rows, width, 2 * row + part, 2 * left, count, 1);
                for (int x = 0; x < count; x++) detail[part][x] = byte(own[x] - mean[part][x] + ZERO_LEVEL);
            }
            const uint8_t *tints = chroma + (ptrdiff_t)width * row + 2 * left;
            means(mean[2], chroma, rows, width, row, 2 * left, count, 2);
            for (int x = 0; x < count; x++) detail[2][x] = byte(CHROMA_GAIN * (tints[x] - mean[2][x]) + ZERO_LEVEL);
            const uint8_t *own_qps = qps + (ptrdiff_t)(row / MACROBLOCK_CELLS) * (columns / MACROBLOCK_CELLS), *own_keys = keys + (ptrdiff_t)row * columns;
            for (size_t x = 0; x < (size_t)count / 2; x++, cells += CHANNELS) {
                for (int part = 0; part < 3; part++) memcpy(cells + 2 * part, detail[part] + 2 * x, 2);
                cells[6] = own_qps[(left + x) / MACROBLOCK_CELLS] + ZERO_LEVEL - MIDDLE_QP;
                cells[7] = ZERO_LEVEL + KEY_LEVELS * own_keys[left + x];
                cells[8] = (mean[0][2 * x] >> BRIGHTNESS_SHIFT) + ZERO_LEVEL - (ZERO_LEVEL >> BRIGHTNESS_SHIFT);
                cells[9] = (uint8_t)(mean_qp + ZERO_LEVEL - MIDDLE_QP);
            }
        }
}
