/* Reading the arguments of a benchmark's program. A bad one ends it. */
#ifndef TESTS_BENCH_ARGUMENTS_H
#define TESTS_BENCH_ARGUMENTS_H

#include <err.h>
#include <stdlib.h>

static inline long parse(const char *text, long most)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end || number < 1 || number > most)
		errx(2, "\"%s\" is not a number from 1 to %ld", text, most);
	return number;
}

#endif
