/* NVRTC has the functions built in, and lacks only the constants. */
#pragma once
#ifndef INFINITY
#define INFINITY (1.0f / 0.0f)
#define NAN __builtin_bit_cast(float, 0x7fffffff)
#endif
#define M_E 2.71828182845904523536
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.44269504088896340736
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
