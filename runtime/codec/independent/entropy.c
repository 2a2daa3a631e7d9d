/* Quantisation and range coding of a pair's blocks. docs/format.md describes the stream.
 *
 * A block is its key flag, which chooses its step; its length, the count of latents after the means up to the last that
 * is not zero; its three means, less their prediction from its neighbours; and each further latent's size, with its
 * sign if it is not zero. Its neighbours are the blocks to its left and above it, in the same square and packet. A
 * value under 8 is its own token. Above that there are four tokens an octave, and raw bits tell the rest. A latent's
 * 15-bit table follows from its expected size: a weighted sum of the sizes already decoded in this block and its
 * neighbours.
 *
 * Only integers choose a table, so every machine parses a packet alike. Encoder and decoder share the model, and differ
 * in when they ask it: the encoder knows a block whole, so it works out all its tables at once, with no branch that
 * depends on a latent. Any bytes at all decode to some bounded blocks. */

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* x86's baseline has narrow vectors and slow shifts, so each job has a second copy for processors since 2013. */
#ifdef __x86_64__
#define WIDE __attribute__((target("avx2,bmi,bmi2,lzcnt")))
#define HAS_WIDE (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#else
#define WIDE
#define HAS_WIDE false
#endif

/* A compiler takes a vector that is wider than the processor's apart lane by lane. */
#if !defined(VECTOR_BYTES) && defined(__x86_64__)
#define VECTOR_BYTES 32
#elif !defined(VECTOR_BYTES)
#define VECTOR_BYTES 16
#endif

enum {
    LATENTS = 192,
    DC_LATENTS = 3,
    BAND_LATENTS = 8,
    BANDS = LATENTS / BAND_LATENTS,
    STEP_UNIT = 16,
    MID_GREY_DC = 1774 * STEP_UNIT,
    MAX_SYMBOL = 4095,
    MAX_MAGNITUDE = 63,
    TOKENS = 48,
    LENGTH_TOKENS = 26,
    PROBABILITY_BITS = 15,
    MAX_PACKET_BYTES = 1200,
    MAX_PATCH_SQUARES = 256,
    /* No latent takes more than 15 bits for its token, 10 raw ones and a sign. */
    MAX_BLOCK_BYTES = 4 * (LATENTS + 2),
    /* The ring must reach back to the block above and to the left, in patches up to 16 blocks wide. */
    RING = 32,
    /* Loops over latents go in whole runs of this many, which become vector instructions with no tail. */
    RUN = 32,
    FLOAT_LANES = VECTOR_BYTES / 4,
    SHORT_LANES = VECTOR_BYTES / 2,
    PREFETCH_BLOCKS = 3,

    /* Rows of `Model.weights`, after one for each latent. */
    ACTIVITY_ROW = LATENTS,
    LENGTH_ROWS = ACTIVITY_ROW + 1,
    NEIGHBOUR_ROWS = LENGTH_ROWS + LENGTH_TOKENS,
    SAME_LATENT_ROW = NEIGHBOUR_ROWS + 4,

    KEY_TABLES = 0,
    LENGTH_TABLES = KEY_TABLES + 4,
    LUMA_TABLES = LENGTH_TABLES + 2 * LENGTH_TOKENS,
    CHROMA_TABLES = LUMA_TABLES + TOKENS,
    DETAIL_TABLES = CHROMA_TABLES + TOKENS,
    LAST_TABLES = DETAIL_TABLES + TOKENS,
    TABLES = LAST_TABLES + TOKENS,
    SHARES = 16,
};

#define FOR_LANES(lane, count) _Pragma("GCC unroll 1") for (ptrdiff_t lane = 0; lane < (count); lane++)

#define UNROLLED _Pragma("GCC unroll 48")

/* A true comparison of vectors gives all ones in each lane. */
typedef float Floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES), aligned(2), may_alias));

typedef struct {
    const uint16_t (*cdfs)[TOKENS + 1];
    /* The expected magnitude of each latent, in 4096ths, per unit of a row. A latent's row is zero up to itself. */
    const uint16_t (*weights)[LATENTS];
} Model;

/* The coding order. Square `i` holds the places from `square_starts[i]` up to the next one's start. */
typedef struct {
    const int32_t *block, *left, *above, *square, *square_starts;
    int32_t squares;
} Order;

typedef struct {
    int32_t steps[2]; /* Background and key area, in sixteenths. */
    int32_t first_place, block_count, mask_bytes, coded_bytes;
    uint8_t mask[MAX_PATCH_SQUARES / 8]; /* The squares that it visits. With no bytes, all of them. */
    uint8_t coded[MAX_PACKET_BYTES];
} Patch;

/* What a block shows its neighbours. */
typedef struct {
    uint8_t magnitudes[LATENTS];
    int32_t dc[DC_LATENTS]; /* In sixteenths, so that blocks with different steps predict each other. */
    int32_t length;         /* Latents after the means, up to the last that is not zero. */
    int32_t activity;
    int32_t key;
} Block;

/* Where only one neighbour is in the patch, it is both `left` and `above`. */
typedef struct {
    const Block *left, *above, *corner;
    int32_t kind;
} Neighbours;

INLINE int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }
INLINE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }
INLINE int32_t clamped(int32_t value, int32_t low, int32_t high) { return larger(low, smaller(value, high)); }
INLINE int32_t absolute(int32_t value) { return value < 0 ? -value : value; }

/* In place of memset, for which compilers choose an instruction that is slow to start. */
INLINE void clear(void *bytes, size_t size) {
    UNROLLED for (size_t i = 0; i < size / VECTOR_BYTES; i++) ((volatile Shorts *)bytes)[i] = (Shorts){0};
}

/* The model ----------------------------------------------------------------------------------------------------- */

/* Values under 8 are their own token. Above, there are four tokens an octave, and raw bits tell the rest. */
INLINE int32_t token_of(uint32_t value) {
    int32_t raw_bits = 29 - __builtin_clz(value | 4);
    return 4 * raw_bits + (int32_t)(value >> raw_bits);
}

/* An expected magnitude is held as its room below 65535. Every sum from 57344 up picks the last table, so 16 bits that
 * stop at zero choose exactly as the whole sum would, and twice as many fit a vector. */
static uint8_t table_by_room[(UINT16_MAX + 1) / 8];
static uint16_t largest_weight[MAX_MAGNITUDE + 1]; /* That this magnitude multiplies within 16 bits. */
static uint16_t first_shares[LATENTS];

__attribute__((constructor)) static void fill_lookups(void) {
    for (int32_t k = 1; k < LATENTS; k++) first_shares[k] = SHARES * ((k < DC_LATENTS ? CHROMA_TABLES : DETAIL_TABLES) - LUMA_TABLES);
    for (uint32_t room = 0; room <= UINT16_MAX; room += 8) table_by_room[room >> 3] = (uint8_t)token_of((UINT16_MAX - room) >> 3);
    for (int32_t magnitude = 1; magnitude <= MAX_MAGNITUDE; magnitude++) largest_weight[magnitude] = (uint16_t)(UINT16_MAX / magnitude);
}

INLINE uint16_t less(uint16_t room, uint16_t amount) { return (uint16_t)((room > amount ? room : amount) - amount); }

/* Take a latent of this magnitude into account for `count` later ones. A product that is cut short still passes 57344. */
INLINE void expect_more(uint16_t *restrict room, const uint16_t *restrict weights, uint16_t magnitude, ptrdiff_t count) {
    uint16_t limit = largest_weight[magnitude];
    for (ptrdiff_t k = 0; k < count; k++) room[k] = less(room[k], (uint16_t)((weights[k] < limit ? weights[k] : limit) * magnitude));
}

INLINE uint16_t high_half(uint16_t a, uint16_t b) { return (uint16_t)((uint32_t)a * b >> 16); }

/* What the block's length and its neighbours say of the run of latents from `start` on. */
INLINE void expect(uint16_t *restrict room, const Model *model, Neighbours around, int32_t length, ptrdiff_t start) {
    const uint16_t *by_length = model->weights[LENGTH_ROWS + token_of((uint32_t)length)] + start;
    const uint16_t *by_kind = model->weights[NEIGHBOUR_ROWS + around.kind] + start;
    FOR_LANES(k, RUN) room[k] = less((uint16_t)~by_length[k], by_kind[k]);
    if (!around.left) return;
    const uint16_t *by_same = model->weights[SAME_LATENT_ROW] + start, *by_activity = model->weights[ACTIVITY_ROW] + start;
    const uint8_t *left = around.left->magnitudes + start, *above = around.above->magnitudes + start;
    uint16_t activity = (uint16_t)(around.left->activity + around.above->activity);
    FOR_LANES(k, RUN) {
        uint16_t same = (uint16_t)(left[k] + above[k]), high = high_half(by_activity[k], activity);
        uint16_t rest = less(less(room[k], (uint16_t)(by_same[k] * same)),
                             (uint16_t)(high << 10 | (uint16_t)(by_activity[k] * activity) >> 6));
        room[k] = (uint16_t)(high_half(by_same[k], same) | high >> 6) ? 0 : rest;
    }
}

INLINE int32_t latent_table(int32_t tables, uint16_t room) { return tables + table_by_room[room >> 3]; }
INLINE int32_t mean_tables(int32_t colour) { return colour ? CHROMA_TABLES : LUMA_TABLES; }

INLINE int32_t key_table(Neighbours around) {
    return KEY_TABLES + (around.left ? around.left->key + around.above->key : 3);
}

INLINE int32_t length_table(Neighbours around) {
    if (!around.left) return LENGTH_TABLES + 2 * LENGTH_TOKENS - 1;
    return LENGTH_TABLES + token_of((uint32_t)around.left->length) + token_of((uint32_t)around.above->length);
}

/* The median edge predictor, in the block's own steps. */
INLINE int32_t predicted_dc(Neighbours around, int32_t colour, int32_t step) {
    int32_t value = colour ? 0 : MID_GREY_DC;
    if (around.left) {
        int32_t a = around.left->dc[colour], b = around.above->dc[colour];
        value = around.corner ? clamped(a + b - around.corner->dc[colour], smaller(a, b), larger(a, b)) : (a + b) / 2;
    }
    int32_t negative = -(value < 0);
    return (value + (((step / 2) ^ negative) - negative)) / step;
}

INLINE int32_t stored_dc(int32_t symbol, int32_t step) {
    return clamped(symbol * step, -MAX_SYMBOL * STEP_UNIT, MAX_SYMBOL * STEP_UNIT);
}

/* None from before `first`, where the patch begins. Places in other squares are -1 in the order. */
INLINE Neighbours neighbours_of(const Order *order, const Block *ring, int32_t place, int32_t first) {
    int32_t left = order->left[place], above = order->above[place];
    Neighbours around = {.kind = (left >= first) + 2 * (above >= first)};
    if (!around.kind) return around;
    around.left = &ring[(left >= first ? left : above) % RING];
    around.above = &ring[(above >= first ? above : left) % RING];
    if (around.kind == 3 && order->left[above] >= first) around.corner = &ring[order->left[above] % RING];
    return around;
}

/* Encoding ------------------------------------------------------------------------------------------------------ */

/* What fitting the tables needs to see. */
typedef struct {
    uint32_t (*counts)[TOKENS];
    uint8_t (*magnitudes)[LATENTS];
    uint8_t *lengths;
} Trace;

/* A share of the pair's squares, which one thread turns into patches. It goes on from where it ran out of them. */
typedef struct {
    int32_t next, end; /* Into `Encoding.ranks`. */
    int32_t blocks_done; /* Of the square at `next`. */
} Lane;

typedef struct {
    Model model;
    Order order;
    const void *latents; /* `LATENTS` a block, as float32 or float16. */
    const float (*thresholds)[BANDS];
    const uint8_t *keys;
    const int32_t *ranks; /* The squares to send, rising. They count on past the last square, to go round twice. */
    const Trace *trace;
    int32_t steps[2], capacity_bytes, has_halves;
} Encoding;

INLINE const char *stored_latents(const Encoding *task, int32_t index) {
    return (const char *)task->latents + (ptrdiff_t)index * LATENTS * (task->has_halves ? 2 : 4);
}

/* A block's latents as floats. Halves are widened into `spare`: those under 2^-14, far below any step, only roughly. */
INLINE const float *latents_of(const Encoding *task, int32_t index, float *restrict spare) {
    if (!task->has_halves) return (const float *)stored_latents(task, index);
    const uint16_t *halves = (const uint16_t *)stored_latents(task, index);
    for (int32_t k = 0; k < LATENTS; k++) {
        uint32_t bits = (halves[k] & 0x8000u) << 16 | (((halves[k] & 0x7fffu) << 13) + ((127u - 15u) << 23));
        memcpy(spare + k, &bits, sizeof bits);
    }
    return spare;
}

/* A small latent's token and sign as one step: twice the start of its share of the range, and 256 times its size. */
typedef struct {
    uint32_t start, size;
} Share;

/* Carries are put off to the patch's end: `sums[n]` holds twice what was added to the range's start while `n` bytes had
 * left it. So a step waits only for the multiplication in the one before, and takes no branch. */
typedef struct {
    uint64_t unit; /* The range over 2^15. A token is always next, and needs no more of it. */
    uint64_t sum, position, *sums;
} Writer;

INLINE void advance(Writer *writer, uint64_t twice_start, uint64_t bytes) {
    writer->sums[writer->position] = writer->sum += twice_start;
    writer->position += bytes;
    writer->sum &= -(uint64_t)!bytes;
}

/* Return the new range. */
INLINE uint32_t narrow(Writer *writer, uint32_t start, uint32_t size) {
    uint32_t bytes = (uint32_t)__builtin_clz(size) / 8, range = size << 8 * bytes;
    advance(writer, 2 * (uint64_t)start, bytes);
    writer->unit = range >> PROBABILITY_BITS;
    return range;
}

INLINE uint32_t put_token(Writer *writer, const Model *model, ptrdiff_t table, ptrdiff_t token) {
    const uint16_t *cdf = model->cdfs[table] + token;
    return narrow(writer, (uint32_t)writer->unit * cdf[0], (uint32_t)writer->unit * (uint32_t)(cdf[1] - cdf[0]));
}

INLINE uint32_t put_value(Writer *writer, const Model *model, int32_t table, int32_t value) {
    int32_t token = token_of((uint32_t)value), raw_bits = larger(token / 4 - 1, 0);
    uint32_t unit = put_token(writer, model, table, token) >> raw_bits;
    return narrow(writer, unit * ((uint32_t)value & ((1u << raw_bits) - 1)), unit);
}

/* A last latent is never zero, so its value counts from 1. */
INLINE int32_t value_of(int32_t table, int32_t symbol) { return absolute(symbol) - (table >= LAST_TABLES); }

INLINE void put_large_latent(Writer *writer, const Model *model, int32_t table, int32_t symbol) {
    uint32_t half = put_value(writer, model, table, value_of(table, symbol)) / 2;
    narrow(writer, half & -(uint32_t)(symbol < 0), half);
}

/* The same as a token and then a sign. The decoder rounds down a range that it halves before any byte has left. */
INLINE void put_small_latent(Writer *writer, Share share) {
    uint64_t start = writer->unit * share.start, size = writer->unit * share.size, top_byte = ~(uint64_t)__builtin_clzll(size) & 56;
    writer->unit = size << 9 >> top_byte;
    advance(writer, start & (UINT64_MAX << (size >> 31 != 0)), 4 - top_byte / 8);
}

/* `SHARES` for each table of latents: those of the symbols from -7 to 7, after one that stands for any other. */
static void fill_shares(Share *shares, const Model *model) {
    for (int32_t table = LUMA_TABLES; table < TABLES; table++)
        for (int32_t symbol = -SHARES / 2; symbol < SHARES / 2; symbol++) {
            const uint16_t *cdf = model->cdfs[table] + larger(value_of(table, symbol), 0);
            uint32_t size = (uint32_t)(cdf[1] - cdf[0]);
            *shares++ = (Share){2u * cdf[0] + (symbol < 0 ? size : 0), size << (symbol ? 7 : 8)};
        }
}

/* The range spans at least 2^24, so one more byte names a value inside it. The decoder supplies the last zeros. */
INLINE int32_t finished_bytes(const Writer *writer, uint8_t *bytes) {
    /* A sum reaches three bytes past its own place, and its half a fourth. */
    uint64_t carry = (writer->sum + 2 * 0xFFFFFF) << 7;
    for (ptrdiff_t place = (ptrdiff_t)writer->position; place >= -4; place--) {
        if (place + 4 <= (ptrdiff_t)writer->position) bytes[place + 4] = (uint8_t)carry;
        carry = (carry >> 8) + (place > 0 ? writer->sums[place - 1] << 7 : 0);
    }
    uint64_t count = writer->position + 1;
    while (count && !bytes[count - 1]) count--;
    return (int32_t)count;
}

/* training/link/rate.py holds the same rules as this and `quantise`. */
INLINE int32_t quantised_mean(float latent, float per_step) {
    float size = fabsf(latent) * per_step + 0.5f;
    int32_t level = (int32_t)(size < MAX_SYMBOL ? size : MAX_SYMBOL), negative = -(latent < 0);
    return (level ^ negative) - negative;
}

/* Return the block's length. Most blocks are short, so that is found first. */
INLINE int32_t quantise(Ints *restrict symbols, const Floats *latents, const float *thresholds, float per_step) {
    Ints ends = {0}, places;
    UNROLLED for (int32_t lane = 0; lane < FLOAT_LANES; lane++) places[lane] = lane + 1;
    UNROLLED for (int32_t i = 0; i < LATENTS / FLOAT_LANES; i++, places += FLOAT_LANES) {
        Ints sent = (Floats)((Ints)latents[i] & INT32_MAX) * per_step >= thresholds[i * FLOAT_LANES / BAND_LATENTS];
        ends = (places & sent) | (ends & ~sent);
    }
    int32_t end = DC_LATENTS;
    FOR_LANES(lane, FLOAT_LANES) end = larger(end, ends[lane]);
    for (ptrdiff_t start = 0; start < end; start += RUN)
        UNROLLED for (ptrdiff_t k = start; k < start + RUN; k += FLOAT_LANES) {
            Floats values = latents[k / FLOAT_LANES], size = (Floats)((Ints)values & INT32_MAX) * per_step;
            Ints sent = size >= thresholds[k / BAND_LATENTS], fits = size < (float)MAX_SYMBOL, negative = values < 0;
            Ints level = __builtin_convertvector((Floats)((Ints)(size + 0.44f) & fits), Ints) | (MAX_SYMBOL & ~fits);
            level -= level == 0;
            symbols[k / FLOAT_LANES] = ((level ^ negative) - negative) & sent;
        }
    return end - DC_LATENTS;
}

/* The eight bits that say which of eight magnitudes are not zero. */
INLINE uint64_t non_zero_bits(const uint8_t *magnitudes) {
    uint64_t eight;
    memcpy(&eight, magnitudes, sizeof eight);
    return ((eight + 0x7F7F7F7F7F7F7F7F) & 0x8080808080808080) * 0x0002040810204081 >> 56;
}
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "`non_zero_bits` reads eight bytes as one number");

/* `token_of` of the expected magnitude. A float's exponent and first two bits make the same token, a vector at a time. */
INLINE int32_t table_of(uint16_t room) {
    int32_t value = (UINT16_MAX - room) >> 3, bits;
    float real = (float)value;
    memcpy(&bits, &real, sizeof bits);
    return larger((bits >> 21) - 4 * 128, smaller(value, 4));
}

/* Work out the latents from `start` to `start + count`: which share each takes. `non_zero` gains their bits. */
INLINE int32_t choose_shares(uint16_t *restrict chosen, uint8_t *restrict magnitudes, uint64_t *non_zero, const int32_t *restrict symbols,
                             const Model *model, Neighbours around, int32_t length, ptrdiff_t start, ptrdiff_t count) {
    int32_t activity = 0;
    FOR_LANES(k, count) {
        int32_t magnitude = smaller(absolute(symbols[start + k]), MAX_MAGNITUDE);
        magnitudes[start + k] = (uint8_t)magnitude;
        activity += magnitude;
    }
    uint64_t own = 0;
    UNROLLED for (ptrdiff_t k = 0; k < count; k += 8) own |= non_zero_bits(magnitudes + start + k) << k;
    /* With no neighbour to predict from, a mean's size says nothing of the detail. */
    non_zero[start / 64] = own & UINT64_MAX << (start || around.left ? 0 : DC_LATENTS);
    uint16_t room[2 * RUN];
    for (ptrdiff_t run = 0; run < count; run += RUN) expect(room + run, model, around, length, start + run);
    for (ptrdiff_t word = 0; word <= start / 64; word++)
        for (uint64_t bits = non_zero[word]; bits; bits &= bits - 1) {
            ptrdiff_t k = 64 * word + __builtin_ctzll(bits);
            expect_more(room, model->weights[k] + start, magnitudes[k], count);
        }
    FOR_LANES(k, count) {
        uint32_t place = (uint32_t)(symbols[start + k] + SHARES / 2);
        chosen[start + k] = (uint16_t)(SHARES * (uint32_t)table_of(room[k]) + first_shares[start + k] + (place < SHARES ? place : 0));
    }
    return activity;
}

INLINE void encode_block(Writer *writer, const Encoding *task, const Share *shares, Block *ring, int32_t place, int32_t first, uint32_t (*counts)[TOKENS]) {
    const Model *model = &task->model;
    Block *block = &ring[place % RING];
    Neighbours around = neighbours_of(&task->order, ring, place, first);
    int32_t index = task->order.block[place];
    block->key = !!task->keys[index];
    int32_t step = task->steps[block->key];
    float per_step = (float)STEP_UNIT / (float)step;
    float widened[LATENTS];
    const float *latents = latents_of(task, index, widened);
    Ints residuals = {0}, is_mean = {-1, -1, -1};
    UNROLLED for (int32_t k = 0; k < DC_LATENTS; k++) {
        int32_t mean = quantised_mean(latents[k], per_step);
        residuals[k] = mean - predicted_dc(around, k, step);
        block->dc[k] = stored_dc(mean, step);
    }
    int32_t symbols[LATENTS];
    int32_t length = block->length = quantise((Ints *)symbols, (const Floats *)latents, task->thresholds[index], per_step);
    *(Ints *)symbols = (*(Ints *)symbols & ~is_mean) | residuals;

    ptrdiff_t end = DC_LATENTS + length;
    clear(block->magnitudes, LATENTS);
    uint16_t chosen[LATENTS];
    uint64_t non_zero[LATENTS / 64];
    int32_t activity = 0;
    for (ptrdiff_t start = 0; start < end; start += 2 * RUN)
        activity += end - start <= RUN ? choose_shares(chosen, block->magnitudes, non_zero, symbols, model, around, length, start, RUN)
                                       : choose_shares(chosen, block->magnitudes, non_zero, symbols, model, around, length, start, 2 * RUN);
    block->activity = activity - block->magnitudes[0] - block->magnitudes[1] - block->magnitudes[2];
    chosen[end - 1] += length ? SHARES * (LAST_TABLES - DETAIL_TABLES) : 0;

    put_token(writer, model, key_table(around), block->key);
    put_value(writer, model, length_table(around), length);
    for (ptrdiff_t k = 0; k < end; k++) {
        if (__builtin_expect(chosen[k] % SHARES != 0, 1)) put_small_latent(writer, shares[chosen[k]]);
        else put_large_latent(writer, model, LUMA_TABLES + chosen[k] / SHARES, symbols[k]);
    }
    if (!counts) return;
    counts[key_table(around)][block->key]++;
    counts[length_table(around)][token_of((uint32_t)length)]++;
    for (ptrdiff_t k = 0; k < end; k++) {
        int32_t table = LUMA_TABLES + chosen[k] / SHARES;
        counts[table][token_of((uint32_t)value_of(table, symbols[k]))]++;
    }
}

/* Squares lie far apart, so the processor cannot guess which comes next. */
INLINE void prefetch_after(const Encoding *task, const Lane *lane, int32_t place, int32_t square_end) {
    int32_t ahead = place + PREFETCH_BLOCKS;
    if (place + 1 == square_end && lane->next + 3 < lane->end) {
        int32_t later = task->order.square_starts[task->ranks[lane->next + 3] % task->order.squares];
        __builtin_prefetch(task->order.block + later + 8);
        __builtin_prefetch(task->order.left + later + 8);
        __builtin_prefetch(task->order.above + later + 8);
    }
    if (ahead >= square_end) {
        if (lane->next + 1 == lane->end) return;
        const int32_t *starts = task->order.square_starts + task->ranks[lane->next + 1] % task->order.squares;
        ahead = smaller(starts[0] + ahead - square_end, starts[1] - 1);
    }
    int32_t index = task->order.block[ahead];
    for (const char *line = stored_latents(task, index); line < stored_latents(task, index + 1); line += 64) __builtin_prefetch(line);
    __builtin_prefetch(task->thresholds[index]);
    __builtin_prefetch(task->thresholds[index] + BANDS - 1);
}

/* Take the lane's blocks until the patch is full. */
INLINE void encode_patch(const Encoding *task, const Share *shares, Lane *lane, Patch *patch, const Trace *trace) {
    const Order *order = &task->order;
    uint64_t sums[MAX_PACKET_BYTES + MAX_BLOCK_BYTES] = {0};
    Writer writer = {.unit = UINT32_MAX >> PROBABILITY_BITS, .sums = sums};
    Block ring[RING];
    int32_t first_rank = task->ranks[lane->next];
    *patch = (Patch){.first_place = order->square_starts[first_rank % order->squares] + lane->blocks_done};
    for (; lane->next < lane->end; lane->next++, lane->blocks_done = 0) {
        int32_t ahead = task->ranks[lane->next] - first_rank;
        if (ahead >= MAX_PATCH_SQUARES) break;
        const int32_t *starts = order->square_starts + task->ranks[lane->next] % order->squares;
        for (int32_t first = starts[0] + lane->blocks_done, place = first; place < starts[1]; place++, lane->blocks_done++) {
            prefetch_after(task, lane, place, starts[1]);
            Writer before = writer;
            encode_block(&writer, task, shares, ring, place, first, trace ? trace->counts : NULL);
            if (writer.position >= (uint64_t)task->capacity_bytes) {
                writer = before;
                goto full;
            }
            patch->block_count++;
            patch->mask[ahead / 8] |= (uint8_t)(1 << ahead % 8);
            patch->mask_bytes = ahead / 8 + 1;
            if (trace) {
                memcpy(trace->magnitudes[place], ring[place % RING].magnitudes, LATENTS);
                trace->lengths[place] = (uint8_t)ring[place % RING].length;
            }
        }
    }
full:
    patch->coded_bytes = finished_bytes(&writer, patch->coded);
}

INLINE int32_t encode_some(const Encoding *shared, Lane *progress, Patch *patches, int32_t room, const Trace *trace) {
    /* Copies, since the compiler cannot tell that no write changes them. */
    Encoding task = *shared;
    Lane lane = *progress;
    Share shares[(TABLES - LUMA_TABLES) * SHARES];
    fill_shares(shares, &task.model);
    int32_t count = 0;
    while (lane.next < lane.end && count < room) encode_patch(&task, shares, &lane, &patches[count++], trace);
    *progress = lane;
    return count;
}

WIDE static int32_t encode_wide(const Encoding *task, Lane *lane, Patch *patches, int32_t room) {
    return encode_some(task, lane, patches, room, NULL);
}

/* Fill up to `room` patches, and return their count. Without a trace, threads may share the task. */
int32_t encode_lane(const Encoding *task, Lane *lane, Patch *patches, int32_t room) {
    return HAS_WIDE && !task->trace ? encode_wide(task, lane, patches, room) : encode_some(task, lane, patches, room, task->trace);
}

/* Decoding ------------------------------------------------------------------------------------------------------ */

typedef struct {
    Model model;
    Order order;
    const Patch *patches;
    int32_t *owners; /* For each block, the last patch that holds it, or -1. Only that one writes it. */
    float (*latents)[LATENTS];
    float (*block_info)[3]; /* Its step, its count of non-zero latents after the means, and its key flag. */
} Decoding;

typedef struct {
    uint32_t range, code;
    const uint8_t *next, *end;
} Reader;

INLINE void shift_in(Reader *reader) { reader->code = reader->code << 8 | (reader->next < reader->end ? *reader->next++ : 0); }

INLINE void take(Reader *reader, uint32_t start, uint32_t size) {
    reader->code -= start;
    for (reader->range = size; reader->range < 1u << 24; reader->range <<= 8) shift_in(reader);
}

INLINE int32_t take_sign(Reader *reader) {
    uint32_t unit = reader->range >> 1, negative = reader->code >= unit;
    take(reader, unit & -negative, unit);
    return (int32_t)negative;
}

INLINE int32_t take_value(Reader *reader, const Model *model, int32_t table) {
    const uint16_t *cdf = model->cdfs[table];
    uint32_t unit = reader->range >> PROBABILITY_BITS;
    if (reader->code < unit * cdf[1]) {
        take(reader, 0, unit * cdf[1]);
        return 0;
    }
    /* The commonest tokens are told apart with no branch to mispredict. */
    int32_t token = 1 + (reader->code >= unit * cdf[2]) + (reader->code >= unit * cdf[3]) + (reader->code >= unit * cdf[4]);
    while (token < TOKENS - 1 && reader->code >= unit * cdf[token + 1]) token++;
    take(reader, unit * cdf[token], unit * (uint32_t)(cdf[token + 1] - cdf[token]));
    if (token < 8) return token;
    int32_t raw_bits = token / 4 - 1;
    unit = reader->range >> raw_bits;
    uint32_t raw = reader->code / unit & ((1u << raw_bits) - 1);
    take(reader, unit * raw, unit);
    return (4 + token % 4) << raw_bits | (int32_t)raw;
}

INLINE void decode_block(Reader *reader, const Model *model, const int32_t *steps, Block *block, Neighbours around,
                         float *restrict latents, float *restrict info) {
    block->key = !!take_value(reader, model, key_table(around));
    int32_t length = block->length = smaller(take_value(reader, model, length_table(around)), LATENTS - DC_LATENTS);
    int32_t end = DC_LATENTS + length, step = steps[block->key], activity = 0, non_zero = 0;
    float step_size = (float)step / STEP_UNIT;
    uint16_t room[LATENTS];
    for (int32_t start = 0; start < end; start += RUN) expect(room + start, model, around, length, start);
    clear(block->magnitudes, LATENTS);
    clear(latents, LATENTS * sizeof *latents);

    for (int32_t k = 0; k < DC_LATENTS; k++) {
        int32_t size = take_value(reader, model, latent_table(mean_tables(k), room[k])), symbol = predicted_dc(around, k, step);
        if (size) {
            symbol += size - 2 * size * take_sign(reader);
            uint8_t magnitude = block->magnitudes[k] = (uint8_t)smaller(size, MAX_MAGNITUDE);
            for (int32_t later = 0; around.left && later < end; later += RUN) expect_more(room + later, model->weights[k] + later, magnitude, RUN);
        }
        symbol = clamped(symbol, -MAX_SYMBOL, MAX_SYMBOL);
        block->dc[k] = stored_dc(symbol, step);
        latents[k] = (float)symbol * step_size;
    }
    for (int32_t k = DC_LATENTS; k < end; k++) {
        bool is_last = k == end - 1;
        int32_t size = is_last + take_value(reader, model, latent_table(is_last ? LAST_TABLES : DETAIL_TABLES, room[k]));
        if (!size) continue;
        uint8_t magnitude = block->magnitudes[k] = (uint8_t)smaller(size, MAX_MAGNITUDE);
        for (int32_t later = k / RUN * RUN; later < end; later += RUN) expect_more(room + later, model->weights[k] + later, magnitude, RUN);
        latents[k] = (float)(smaller(size, MAX_SYMBOL) * (1 - 2 * take_sign(reader))) * step_size;
        activity += magnitude;
        non_zero++;
    }
    block->activity = activity;
    info[0] = step_size, info[1] = (float)non_zero, info[2] = (float)block->key;
}

/* The places of a patch's blocks, in turn. */
typedef struct {
    int32_t place, first, end; /* `first` and `end` bound the patch's part of the current square. */
    int32_t ahead, left_over;
} Walk;

INLINE Walk walk_before(const Order *order, const Patch *patch) {
    int32_t first = patch->first_place;
    return (Walk){first - 1, first, order->square_starts[order->square[first] + 1], 0, patch->block_count};
}

INLINE bool walk_on(Walk *walk, const Order *order, const Patch *patch) {
    if (walk->left_over-- <= 0) return false;
    if (++walk->place < walk->end) return true;
    do walk->ahead++;
    while (walk->ahead < 8 * patch->mask_bytes && !(patch->mask[walk->ahead / 8] >> walk->ahead % 8 & 1));
    if (patch->mask_bytes && walk->ahead >= 8 * patch->mask_bytes) return false;
    const int32_t *starts = order->square_starts + (order->square[patch->first_place] + walk->ahead) % order->squares;
    walk->place = walk->first = starts[0], walk->end = starts[1];
    return true;
}

INLINE void decode_patch(const Decoding *shared, int32_t job) {
    Decoding task = *shared;
    const Patch *patch = &task.patches[job];
    Reader reader = {.range = UINT32_MAX, .next = patch->coded, .end = patch->coded + patch->coded_bytes};
    for (int i = 0; i < 4; i++) shift_in(&reader);
    Block ring[RING];
    float unused_latents[LATENTS], unused_info[3];
    for (Walk walk = walk_before(&task.order, patch); walk_on(&walk, &task.order, patch);) {
        int32_t index = task.order.block[walk.place];
        bool is_owner = task.owners[index] == job;
        decode_block(&reader, &task.model, patch->steps, &ring[walk.place % RING], neighbours_of(&task.order, ring, walk.place, walk.first),
                     is_owner ? task.latents[index] : unused_latents, is_owner ? task.block_info[index] : unused_info);
    }
}

WIDE static void decode_wide(const Decoding *task, int32_t job) { decode_patch(task, job); }

/* Once, before any patch is decoded. */
void find_owners(const Decoding *task, int32_t count) {
    for (int32_t job = 0; job < count; job++)
        for (Walk walk = walk_before(&task->order, &task->patches[job]); walk_on(&walk, &task->order, &task->patches[job]);)
            task->owners[task->order.block[walk.place]] = job;
}

/* Threads may share the task. */
void decode_patches(const Decoding *task, int32_t first, int32_t end) {
    for (int32_t job = first; job < end; job++) HAS_WIDE ? decode_wide(task, job) : decode_patch(task, job);
}
