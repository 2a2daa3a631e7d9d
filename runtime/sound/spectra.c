/* What a round of Griffin-Lim does around its two transforms. In NumPy, this took three times as long as they do. */

#include <math.h>
#include <stdint.h>

enum { HOP = 256, FRAME = 1024, BINS = FRAME / 2 - 1 };

void cut_frames(const float *restrict samples, const float *restrict window, float *restrict frames, int32_t count) {
    for (; count--; samples += HOP, frames += FRAME)
        for (int k = 0; k < FRAME; k++) frames[k] = samples[k] * window[k];
}

void add_frames(float *restrict samples, const float *restrict window, const float *restrict frames, int32_t count) {
    for (; count--; samples += HOP, frames += FRAME)
        for (int k = 0; k < FRAME; k++) samples[k] += frames[k] * window[k];
}

/* A spectrum is packed as OpenCV gives it: 0 Hz, the real and imaginary part of each bin, and half the sample rate. */
void set_magnitudes(float *restrict spectra, const float *restrict magnitudes, int32_t count) {
    for (; count--; spectra += FRAME, magnitudes += BINS)
        for (int k = 0; k < BINS; k++) {
            float real = spectra[2 * k + 1], imaginary = spectra[2 * k + 2];
            float gain = magnitudes[k] / sqrtf(real * real + imaginary * imaginary + 1e-36f);
            spectra[2 * k + 1] = real * gain;
            spectra[2 * k + 2] = imaginary * gain;
        }
}
