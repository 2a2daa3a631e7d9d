/* Merging a detector's candidates into objects. In NumPy, this took as long as two layers of the detector. */

#include <stdint.h>
#include <stdlib.h>

typedef struct {
    double corners[4]; /* x0, y0, x1, y1. */
    double score, label;
} Object;

typedef struct {
    float score;
    int32_t label, index;
} Candidate;

typedef struct {
    double same_overlap;
    float voting_score, sure_score;
    int32_t most_candidates, most_objects;
} Rules;

static int best_first(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->index - b->index;
}

static double shared_length(const double *a, const double *b) {
    double length = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    return length > 0 ? length : 0;
}

static double area(const double *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static double overlap(const double *a, const double *b) {
    double shared = shared_length(a, b) * shared_length(a + 1, b + 1);
    return shared / (area(a) + area(b) - shared);
}

/* Take the best candidate, let all that agree with it vote on its box, and repeat. Return the count of objects.
 * `scores` is [count, labels], and `scratch` has room for `count` candidates. */
int32_t merge_boxes(const Rules *rules, const double (*corners)[4], const float *scores, int32_t count, int32_t labels,
                    Candidate *scratch, Object *objects) {
    int32_t left = 0, found = 0;
    for (int32_t index = 0; index < count; index++, scores += labels) {
        Candidate best = {scores[0], 0, index};
        for (int32_t label = 1; label < labels; label++)
            if (scores[label] > best.score) best.score = scores[label], best.label = label;
        if (best.score >= rules->voting_score) scratch[left++] = best;
    }
    qsort(scratch, (size_t)left, sizeof *scratch, best_first);
    if (left > rules->most_candidates) left = rules->most_candidates;
    while (left && scratch[0].score >= rules->sure_score && found < rules->most_objects) {
        const double *leader = corners[scratch[0].index];
        Object object = {.score = scratch[0].score, .label = scratch[0].label};
        double votes = 0;
        int32_t kept = 0;
        for (int32_t i = 0; i < left; i++) {
            const double *box = corners[scratch[i].index];
            if (i && !(overlap(leader, box) >= rules->same_overlap)) {
                scratch[kept++] = scratch[i];
                continue;
            }
            votes += scratch[i].score;
            for (int32_t edge = 0; edge < 4; edge++) object.corners[edge] += scratch[i].score * box[edge];
        }
        for (int32_t edge = 0; edge < 4; edge++) object.corners[edge] /= votes;
        objects[found++] = object;
        left = kept;
    }
    return found;
}
