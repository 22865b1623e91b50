/* The sentence that goes with a negative errno, and names its cause. */
#ifndef COMMON_REFUSAL_H
#define COMMON_REFUSAL_H

struct refusal {
	/* Lower case first, no full stop; empty if nothing was refused. */
	char text[256];
};

/* Does nothing if refusal is NULL. Keeps errno. */
void refusal_set(struct refusal *refusal, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/*
 * Use as `return refuse(refusal, -EINVAL, "...", ...)`. A macro, so that the compiler and the
 * analyser see which value is returned.
 */
#define refuse(refusal, error, ...) (refusal_set((refusal), __VA_ARGS__), (error))

#endif
