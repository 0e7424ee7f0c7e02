/* Each pixel of `out` becomes the mean of the nine around it. The border stays as it is. */
void blur(int side, const unsigned char *restrict in, unsigned char *restrict out);
