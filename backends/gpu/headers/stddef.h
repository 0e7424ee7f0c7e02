/* The run-time compilers have the types built in. */
#if defined(__HIPCC_RTC__) && !defined(NULL)
#define NULL __null
#endif
