// The values of the STYLE parameter. Each style's source is compiled only when it is chosen.
#define PLAIN 1
#define PANELS 2
#define TILES 3

#define PADDED_HEIGHT (HEIGHT + 2 * PADDING)
#define PADDED_WIDTH (WIDTH + 2 * PADDING)
#define OUT_HEIGHT ((PADDED_HEIGHT - FILTER_SIZE) / STRIDE + 1)
#define OUT_WIDTH ((PADDED_WIDTH - FILTER_SIZE) / STRIDE + 1)

// In these layouts the output is a PIXELS x OUT_CHANNELS matrix and the weights are a
// WINDOW x OUT_CHANNELS one. Only the left factor, the window of each pixel, is not stored as such.
#define PIXELS (BATCH * OUT_HEIGHT * OUT_WIDTH)
#define WINDOW_ROW (FILTER_SIZE * IN_CHANNELS)
#define WINDOW (FILTER_SIZE * WINDOW_ROW)

// Where an output pixel's window starts, counting the padding as part of the image.
#define IMAGE_OF(pixel) ((pixel) / (OUT_HEIGHT * OUT_WIDTH))
#define TOP_OF(pixel) ((pixel) / OUT_WIDTH % OUT_HEIGHT * STRIDE)
#define LEFT_OF(pixel) ((pixel) % OUT_WIDTH * STRIDE)
